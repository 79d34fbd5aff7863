"""Secrets are taken out of a scenario, sent as they were written, and removed from what comes back."""

import base64
import html
import json
import random
import string
from urllib.parse import quote

import pytest

import socklab
from socklab.runner.permission import actions
from socklab.runner.plan import describe
from socklab.scenario.loading import load_scenario
from socklab.scenario.writing import read_assignment
from socklab.secrecy import Secrets, take_out

VALUE = "Zq7xK2mW9vLp"
HTTP = {"protocol": "http", "address": "127.0.0.1:9"}
REDIS = {"protocol": "redis", "address": "127.0.0.1:9"}
COMMANDS = [
    "redis-server --requirepass @ --port {port}",
    "redis-server --masterauth '@'",
    'server --api-key="@" --quiet',
    "server -password @;true",
    "GITHUB_TOKEN=@ server",
    "export PGPASSWORD='@'; server",
    "curl -s -H 'Authorization: Bearer @' http://{address}/",
    'curl -H "X-Api-Key: @" "http://{address}/"',
    "curl 'http://{address}/?a=1&access_token=@&b=2'",
    "curl -u admin:@ http://{address}/",
    r'curl -d "{\"password\": \"@\"}" http://{address}/',
    "redis-cli -p {port} -a @ ping",
    "redis-cli auth @ && true",
    "server --upstream redis://:@@127.0.0.1:9",
    "cat >conf <<END\nport 1\nrequirepass @\nEND",
    "cat >conf <<END\ndb:\n  password: @\nEND",
    "redis-server --user app on '>@' +ping",
    "java -Ddb.secretKey=@ -jar server.jar",
]
PLACES = [
    *({"setup": command} for command in COMMANDS),
    *({"env": {name: "@"}} for name in ("TOKEN", "DB_PASS", "MYSQL_PWD", "apiKey", "AWS_SECRET_ACCESS_KEY")),
    {"receiver": {"env": {"DATABASE_URL": "postgres://app:@@db/app"}}},
    {"vars": {"password": "@"}, "teardown": "stop {password}"},
    {"vars": {"t": "@"}, "server": HTTP | {"headers": {"Authorization": "Bearer {t}"}}},
    *(
        {"server": HTTP | {"headers": {name: text}}}
        for name, text in (("authorization", "Basic @"), ("Cookie", "a=1; sid=@"), ("X-Auth-Token", "@"))
    ),
    {"server": HTTP | {"request": "GET /?api_key=@"}},
    {"server": HTTP | {"request": "GET /\nProxy-Authorization: @\nAccept: */*"}},
    {"server": HTTP | {"request": "POST /", "body": '{"user": "a", "password": "@"}'}},
    {"server": HTTP | {"request": "POST /", "body": "user=a&password=@"}},
    {"server": HTTP | {"request": "POST /", "body": "<password>@</password>"}},
    *({"server": REDIS | {"on_connect": text}} for text in ("AUTH @", 'auth app "@"', "HELLO 3 AUTH app @")),
    {"server": REDIS | {"on_connect": ["SELECT 1", "AUTH @"]}},
    {"server": REDIS | {"request": "CONFIG SET requirepass @"}},
    {"sweep": {"env.TOKEN": ["@", "other-@"]}, "baseline": "env.TOKEN=other-@"},
    {"case": [{"env.TOKEN": "@", "label": "with @"}, {"label": "plain"}], "baseline": "with @"},
    {"sweep": {"env.TOKEN": ["@", "b@", "c@"]}, "exclude": [{"env.TOKEN": "b@"}]},
]


def planted(place, value):
    return json.loads(json.dumps(place).replace("@@", f"{value}\0").replace("@", value).replace("\0", "@"))


def everything_shown(scenario):
    cases = scenario.cases()
    shown = [scenario, cases, actions(cases), [(c.columns(), describe(c), c.warnings) for c in cases]]
    return repr([*shown, [case.settings("sender") for case in cases]])


@pytest.mark.parametrize("place", PLACES, ids=range(len(PLACES)))
def test_a_typed_secret_is_not_shown_and_shapes_no_id(place):
    one, other = (socklab.Scenario(**planted(place, value)) for value in (VALUE, "Another0Longer1Value"))
    assert VALUE not in everything_shown(one)
    assert [(c.name, c.id) for c in one.cases()] == [(c.name, c.id) for c in other.cases()]
    hidden, secrets = take_out(planted(place, VALUE))
    assert json.loads(secrets.restore(json.dumps(hidden))) == planted(place, VALUE)
    again, found = take_out(hidden)
    assert (again, found.typed) == (hidden, {})


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"BYPASS": "cache", "TOKEN_FILE": "/run/token", "USE_TOKEN": True, "PWD": "/srv/app"}},
        {"vars": {"max_tokens": 4096, "passes": 3, "pass": 2}, "setup": "x {max_tokens} {passes} {pass}"},
        {"setup": 'server --password "$DB" --token $(cat file) --password-file /run/p --no-password x'},
        {"setup": "cat >c <<END\nserver_tokens off;\nproxy_pass http://auth:8080;\nEND"},
        {"server": REDIS | {"request": "SET token value"}},
        {"server": HTTP | {"request": "GET /auth/token", "headers": {"Cookie": "sid={secret:SID}"}}},
        {"server": HTTP | {"headers": {"Authorization": "SSWS {secret:T}"}}},
        {"description": "The cost of password hashing, with auth: on"},
    ],
)
def test_other_values_stay(keys):
    assert take_out(keys)[0] == keys


def test_the_request_has_the_values(monkeypatch):
    monkeypatch.setenv("PW", "a b'c")
    (case,) = socklab.Scenario(server=REDIS | {"on_connect": ['AUTH "x \\" y"', "AUTH {secret:PW}"]}).cases()
    assert case.on_connect == ['*2\r\n$4\r\nAUTH\r\n$5\r\nx " y\r\n', "*2\r\n$4\r\nAUTH\r\n$5\r\na b'c\r\n"]
    keys = {"request": "POST /", "body": "token={t}", "headers": {"Content-Length": 11}}
    (case,) = socklab.Scenario(server=HTTP | keys, vars={"t": "{secret:PW}"}).cases()
    sent = case.settings("sender").request
    assert sent.endswith("\r\n\r\ntoken=a b'c") and case.columns()["size"] == len(sent)
    assert "controller: read the secret PW from the environment" in actions([case])["commands"]


def test_a_secret_keeps_the_id_when_it_moves_into_the_environment(monkeypatch):
    monkeypatch.setenv("T", "short")
    sent = (HTTP | {"headers": {"Authorization": f"Bearer {text}"}} for text in (VALUE, "{secret:T}"))
    assert len({socklab.Scenario(server=server).cases()[0].id for server in sent}) == 1


def test_each_trial_has_its_own_password_unless_no_server_gets_it():
    (case, *_) = load_scenario("redis").cases()
    assert len({case.for_trial().on_connect[0] for _ in range(3)}) == 3 and case.for_trial().id == case.id
    assert load_scenario("redis", {"server.address": "127.0.0.1:9"}).cases()[0].on_connect == []


@pytest.mark.parametrize("text", ["{secret:NOT_SET_ANYWHERE}", "{secret:1}"])
def test_a_missing_secret_is_an_input_error(text, tmp_path):
    with pytest.raises(socklab.InputError, match=text):
        socklab.run(env={"A": text}, allow="commands", out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_command_cannot_pass_for_a_secret_unnoticed():
    (line, *_) = actions(socklab.Scenario(setup='echo "password="; touch x; echo ""').cases())["commands"]
    assert "touch x" in line or "read it in the scenario" in line


def test_an_error_does_not_quote_a_secret(tmp_path, monkeypatch):
    def in_file(text):
        (tmp_path / "s.toml").write_text(text)
        load_scenario(tmp_path / "s.toml")

    monkeypatch.setenv("T", f"{VALUE} x")
    for mistake in (
        lambda: in_file(f"[server.headers]\nAuthorization = Bearer {VALUE}"),
        lambda: in_file(f'[server]\non_connect = "AUTH {VALUE}'),
        lambda: in_file(f'[server]\ncommand = "redis-server --requirepass {VALUE}'),
        lambda: in_file(f'server.address = "redis://:{VALUE}@127.0.0.1:9"'),
        lambda: load_scenario(None, {"env.TOKEN": VALUE * 1000}),
        lambda: socklab.Scenario(server=HTTP | {"request": f"GET /?token={VALUE} HTTP/2"}),
        lambda: socklab.Scenario(server=HTTP | {"request": "GET /{secret:T}"}),
        lambda: read_assignment(f'env.TOKEN="{VALUE}'),
        lambda: read_assignment(f'env={{TOKEN="{VALUE}"'),
    ):
        with pytest.raises(socklab.InputError) as caught:
            mistake()
        assert VALUE[:6] not in str(caught.value)


def test_captured_text_loses_pieces_and_encodings():
    draw = random.Random(1)
    for _ in range(200):
        value = "".join(draw.choices(string.ascii_letters + "0123/+&\"'é ", k=draw.randint(12, 40))).strip()
        scrub, raw = Secrets({"1": value}).scrub, value.encode()
        forms = [value, value[:7], value[-7:], value.upper().replace("É", "é"), quote(value), raw.hex()]
        for form in (*forms, json.dumps(value)[1:-1], html.escape(value)):
            assert scrub(f"[[{form}]]") == "[[{secret}]]"
        for user in (b"", b"a:", b"app:"):
            assert len(scrub(base64.b64encode(user + raw).decode())) <= len("{secret}") + 12
    assert Secrets({"1": "abc"}).scrub("abc, abcd 'abc'") == "{secret}, abcd '{secret}'"


@pytest.mark.parametrize(
    "keys",
    [
        {"server": HTTP | {"request": "POST /", "body": "{v}" * 20_000}},
        {"server": HTTP | {"headers": {f"H{number}": "{v}" * 10 for number in range(100)}}},
        {"server": REDIS | {"request": "MSET" + " {v}" * 20_000}},
        {"server": REDIS | {"on_connect": "MSET" + " {v}" * 20_000}},
        {"server": {"protocol": "echo", "command": "{v}" * 5000}},
        {"receiver": {"teardown": "{v}" * 5000}},
        {"env": {"A": "{v}" * 1000}},
    ],
    ids=range(7),
)
def test_a_limit_holds_after_variables_are_filled_in(keys):
    with pytest.raises(socklab.InputError, match="once its variables are filled in"):
        socklab.Scenario(vars={"v": "x" * 4096}, **keys)
