"""Settings that only sound like secrets keep their values, and secrets are found however they are written."""

import json
import shlex

import pytest

import socklab
from socklab.scenario.writing import read_assignment, to_assignment
from socklab.secrecy import Secrets, take_out

VALUE = "Zq7xK2mW9vLp"


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("auth", ["basic", "jwt"]),
        ("token_bucket", ["10k", "20k"]),
        ("MAX_TOKENS", ["4k", "8k"]),
        ("max_token", [1024, 2048]),
        ("tokens", ["4k", "8k"]),
        ("tokens_per_second", ["1e3", "2e3"]),
        ("password_hash", ["bcrypt", "argon2"]),
        ("token_algorithm", ["HS256", "RS256"]),
        ("syncookies", ["auto", "forced"]),
        ("cookie_mode", ["lax", "strict"]),
        ("first_pass", ["fast", "slow"]),
    ],
)
def test_a_sweep_over_a_setting_keeps_its_names_and_ids(name, values):
    cases = socklab.Scenario(setup=f"echo {{{name}}}", sweep={f"vars.{name}": values}).cases()
    assert [case.name for case in cases] == [f"vars.{name}={value}" for value in values]
    assert len({case.id for case in cases}) == 2


@pytest.mark.parametrize(
    "command",
    [
        "initdb --auth trust && initdb --auth=scram-sha-256",
        "cat >c <<END\nproxy_pass_header Server;\nproxy_cookie_domain a b;\nEND",
        "token-server start --with-auth server.conf",
        "curl --cookie-jar jar.txt -b jar.txt http://{address}/",
        "mysql -p database",
        "server --auth -Xmx512m --token --listen-on-port-8080",
    ],
)
def test_a_command_without_a_secret_stays(command):
    assert take_out({"setup": command})[0] == {"setup": command}


@pytest.mark.parametrize(
    "keys",
    [
        *(
            {"env": {name: VALUE}}
            for name in ("AUTH_KEY", "DB_PW", "JWT", "AUTH_HEADER", "NO_PROXY_PASSWORD", "TOKEN_BACKEND")
        ),
        *({"server": {"headers": {name: VALUE}}} for name in ("X-Auth-Key", "Ocp-Apim-Subscription-Key")),
        *(
            {"setup": command.replace("@", VALUE)}
            for command in (
                "server --token \\\n  @",
                "redis-cli \\\n  -a @ ping",
                "server --password " + shlex.quote("it's@"),
                "server --password a'&'@",
                "server --token -@",
                "mysql -uroot -p@",
                "curl -uadmin:@ x",
                "curl -b sid=@ x",
                "wrk -H Authorization:@ x",
                "echo AUTH @ | redis-cli",
                "server --db 'Server=a;Pwd=@;'",
                "openssl rsa -passin pass:@",
            )
        ),
        *(
            {"server": {"body": body.replace("@", VALUE)}}
            for body in (
                '{"password":\n  "@"}',
                '{"tokens": ["@"]}',
                "user[password]=@",
                'Content-Disposition: form-data; name="password"\r\n\r\n@\r\n--end--',
            )
        ),
    ],
)
def test_a_secret_is_found_and_can_be_put_back(keys):
    hidden, secrets = take_out(keys)
    assert VALUE not in json.dumps(hidden) and VALUE not in secrets.scrub(f"got {VALUE}")
    escaped = Secrets({number: json.dumps(text)[1:-1] for number, text in secrets.typed.items()})
    assert json.loads(escaped.restore(json.dumps(hidden))) == keys
    assert take_out(hidden)[0] == hidden


def test_a_secret_within_a_json_string_ends_with_that_string():
    hidden, _ = take_out({"server": {"body": f'{{"prompt": "my secret: {VALUE}", "n": 5}}'}})
    assert hidden["server"]["body"] == '{"prompt": "my secret: {secret:1}", "n": 5}'


def test_a_password_that_is_the_name_of_the_program_changes_no_name_or_id():
    one, other = (
        socklab.Scenario(name="postgres", env={"PGPASSWORD": password}, setup="postgres -D data")
        for password in ("postgres", VALUE)
    )
    assert one.without_secrets() == other.without_secrets()
    assert one.cases()[0].id == other.cases()[0].id


@pytest.mark.parametrize("text", ["{secret:API_TOKEN}", "{password}", "{scratch}/server {port}"])
def test_a_value_after_set_may_begin_with_a_secret_or_a_variable(text):
    assert (
        read_assignment(f"env.A={text}") == read_assignment(to_assignment("env.A", text)) == ("env.A", text)
    )
    assert read_assignment("env={A = 1}") == ("env", {"A": 1})


@pytest.mark.parametrize("separator", [":", " ", ": "])
def test_a_mistyped_set_does_not_quote_its_value(separator):
    with pytest.raises(socklab.InputError, match="API_TOKEN") as problem:
        read_assignment(f"env.API_TOKEN{separator}{VALUE}")
    assert VALUE not in str(problem.value)


def test_a_short_secret_leaves_addresses_and_versions_alone():
    scrub = Secrets({"1": "1"}).scrub
    assert scrub("HTTP/1.1 from 127.0.0.1: bad key 1.") == "HTTP/1.1 from 127.0.0.1: bad key {secret}."


@pytest.mark.parametrize(
    "keys",
    [
        {"env": {"STRIPE_KEY": "sk_live_@"}},
        {"env": {"PASSWORDHASH": "@"}},
        {"env": {"SECRET_URL": "https://hooks.example/services/@"}},
        {"server": {"request": "GET /maps?key=@"}},
        {"server": {"body": '{"auth": {"key": "@"}}'}},
    ],
    ids=str,
)
def test_a_random_value_is_a_secret_under_a_name_that_hints_at_one(keys):
    planted = json.loads(json.dumps(keys).replace("@", 2 * VALUE))
    assert VALUE not in json.dumps(take_out(planted)[0])


def test_a_token_in_place_of_a_urls_user_is_a_secret_and_a_keys_file_is_not():
    assert VALUE not in json.dumps(take_out({"setup": f"git clone https://{2 * VALUE}@git.example/a"})[0])
    plain = {"env": {"SSL_KEY": f"/etc/{2 * VALUE}.pem", "SORT_KEY": "name"}}
    assert take_out(plain)[0] == plain
