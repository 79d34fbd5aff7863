"""The keys of [server] and [proxy], the requests that they make, and their permission."""

import pytest

import socklab
from socklab.runner.permission import actions
from socklab.scenario.loading import load_scenario


def case(protocol="http", top=None, **server):
    server = {"protocol": protocol} | ({} if "address" in server else {"command": "serve"}) | server
    return socklab.Scenario(server=server, **top or {}).cases()[0]


@pytest.mark.parametrize(
    ("made", "wire"),
    [
        (case(), "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
        (case(request=" get /a  HTTP/1.1\n", address="DB:80"), "GET /a HTTP/1.1\r\nHost: db:80\r\n\r\n"),
        (case(top={"workload": "connect"}), "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"),
        (
            case(request="PUT /{n}", headers={"host": "a", "X-N": 5}, body='{"é": {n}}', top={"vars.n": 1}),
            'PUT /1 HTTP/1.1\r\nContent-Length: 9\r\nhost: a\r\nX-N: 5\r\n\r\n{"é": 1}',
        ),
        (
            case(request="POST /\r\n  Accept: */*\r\n\r\na\n\nb"),
            "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\nAccept: */*\r\n\r\na\n\nb",
        ),
        (case("redis"), "*1\r\n$4\r\nPING\r\n"),
        (
            case("redis", request="SET '{user} é' {v}", top={"vars.v": "a b"}),
            "*3\r\n$3\r\nSET\r\n$9\r\n{user} é\r\n$3\r\na b\r\n",
        ),
    ],
)
def test_what_goes_on_the_wire(made, wire):
    assert made.settings("sender").request.encode("latin-1") == wire.encode()
    assert made.columns()["size"] == len(wire.encode())


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"protocol": None}, "needs a protocol"),
        ({"command": False}, "needs a command that starts it, or the address"),
        ({"address": "a:1", "command": "b"}, "keep one"),
        ({"address": "localhost"}, "is not HOST:PORT"),
        ({"address": "::1:80"}, "is not HOST:PORT"),
        ({"address": "10.0.0.256:80"}, "server.address"),
        ({"address": "https://a:443"}, "set tls = true"),
        ({"request": "GET https://a/"}, "set tls = true"),
        ({"request": "GET /a b"}, "is not an HTTP/1.1 request"),
        ({"request": "GET /é"}, "percent-encode"),
        ({"request": "GET /\nhello"}, "is not a header"),
        ({"headers": {"A": "b\r\nC: d"}}, "line break"),
        ({"headers": {"Content-Length": 3}}, "remove Content-Length"),
        ({"body": "a" * 2_000_000}, "at most 1,048,576"),
        ({"protocol": "redis", "request": "GET 'a"}, "close each quote"),
        ({"protocol": "redis", "request": "GET a\nGET b"}, "one command"),
        ({"protocol": "redis", "request": "subscribe a"}, "not answered by one reply"),
        ({"protocol": "redis", "body": "a"}, "acts only with protocol http"),
        ({"protocol": "echo", "request": "a"}, "acts only with protocol http, redis or framed"),
        ({"expect": [200, 99]}, "not a final HTTP status"),
        ({"expect": []}, "needs from 1 to"),
        ({"protocol": "redis", "expect": 200}, "acts only with protocol http"),
        ({"on_connect": ["GET /", "GET /a b"]}, "server.on_connect: .* is not an HTTP/1.1 request"),
        ({"on_connect": [""]}, "has an empty request"),
        ({"on_connect": ["GET /"] * 101}, "limit of 100"),
        ({"protocol": "echo", "on_connect": "a"}, "acts only with protocol http, redis or framed"),
        ({"top": {"workload": "stream"}}, "use pingpong, paced, rpc or connect"),
        ({"top": {"transport": "udp"}}, "http runs over tcp"),
        ({"top": {"transport": "unix"}}, "use tcp or udp"),
        ({"top": {"fast_path": True}}, "fast_path"),
        ({"top": {"size": 1000}}, "does not act on this http server"),
        ({"top": {"work": "1ms"}}, "does not act on this http server"),
        ({"top": {"receiver.engine": "uring"}}, "does not act on this http server"),
        ({"address": "a:1", "top": {"receiver.cpus": [0]}}, "does not act on a running http server"),
        ({"address": "a:1", "top": {"link": True}}, "use a command"),
        ({"top": {"proxy.address": "a:1"}}, "set port"),
        ({"top": {"proxy": True}}, "proxy: needs a command"),
    ],
)
def test_a_mistake_is_named(settings, said):
    with pytest.raises(socklab.InputError, match=said):
        case(**settings)


def test_on_connect_shares_the_headers_and_keeps_the_connection():
    made = case(
        on_connect=["HEAD /{n}", "POST /\nx-a: own\n\nhi"],
        headers={"X-A": 1, "Content-Length": 1},
        body="b",
        top={"workload": "connect", "vars.n": 5},
    )
    assert made.on_connect == [
        "HEAD /5 HTTP/1.1\r\nHost: localhost\r\nX-A: 1\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\nx-a: own\r\n\r\nhi",
    ]


def test_on_connect_and_expect_shape_the_id_only_when_used_and_in_any_spelling():
    assert case(on_connect=False).id == case(on_connect=[]).id == case().id
    assert case(on_connect=["/a"]).id == case(on_connect="/a").id != case().id
    assert case(expect="3XX, 200").id == case(expect=[200, "3xx"]).id != case().id


def test_what_is_switched_off_changes_no_id_and_needs_no_permission():
    off = socklab.Scenario(
        server={"enabled": False, "command": "a"}, proxy={"enabled": False, "command": "b"}
    )
    assert off.cases()[0].id == socklab.Scenario().cases()[0].id and not actions(off.cases())
    variants = [
        case(),
        case(request="/a"),
        case(command="other"),
        case(headers={"A": 1}),
        case(top={"vars.a": 1}),
    ]
    assert len({each.id for each in variants}) == 5


def test_an_address_that_is_set_later_replaces_the_command():
    server = load_scenario("redis", {"server.address": "db:6379"}).cases()[0].server
    assert (server.command, server.address) == (None, "db:6379")


@pytest.mark.parametrize(
    ("settings", "line"),
    [
        ({"server": {"protocol": "echo", "command": "touch {f}"}}, "receiver: run as server: touch ran"),
        ({"proxy": {"command": "touch {f}"}}, "proxy: run as proxy: touch ran"),
        (
            {"server": {"protocol": "redis", "request": "FLUSHALL", "address": "127.0.0.1:9"}},
            "FLUSHALL\n.*the server at 127.0.0.1:9",
        ),
        ({"proxy": {"address": "127.0.0.1:9"}, "port": 9}, "send to the proxy at 127.0.0.1:9"),
    ],
)
def test_nothing_is_run_or_sent_without_permission(tmp_path, monkeypatch, settings, line):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(socklab.InputError, match=line):
        socklab.run(vars={"f": "ran"}, allow="settings", **settings)
    assert not list(tmp_path.iterdir())


def test_a_proxy_host_needs_a_proxy(tmp_path):
    with pytest.raises(socklab.InputError, match="no case has a proxy"):
        socklab.run(proxy="local", out=tmp_path)
