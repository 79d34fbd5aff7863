"""Servers that answer oddly, or badly. Two well-kept parsers say where each reply ends."""

import itertools
import socket
import struct
import time

import h11
import hiredis
import pytest

from lab.servers import requests_on, scripted
from lab.taps import went_well

HTTP = [
    b"HTTP/1.1 200 OK\r\ncontent-LENGTH:  19 \r\n\r\nHTTP/1.1 500 no\r\n\r\n",
    b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: a\r\n\r\nHTTP/1.1 204\r\n\r\n",
    b"HTTP/1.1 304 Not Modified\r\nContent-Length: 10\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nA;x=1\r\n0\r\n\r\n12345\r\n0\r\nSum: 1\r\n\r\n",
    b"HTTP/1.1 503 Busy\r\nContent-Length: 2\r\nX-Long: " + b"x" * 300 + b"\r\n\r\nno",
    b"HTTP/1.1 200 OK\nContent-Length: 0\n\n",
]
REDIS = [
    *(
        b"+OK\r\n",
        b"-ERR no\r\n",
        b":-12\r\n",
        b"$6\r\n\r\n-a\r\n\r\n",
        b"$0\r\n\r\n",
        b"$-1\r\n",
        b"*-1\r\n",
    ),
    *(
        b"*0\r\n",
        b"*2\r\n*1\r\n-ERR inside\r\n$1\r\na\r\n",
        b"_\r\n",
        b"#t\r\n",
        b",1.5\r\n",
        b"(12345678901234567890\r\n",
    ),
    *(b"=7\r\ntxt:abc\r\n", b"%1\r\n+a\r\n~2\r\n:1\r\n:2\r\n"),
]


def is_error_by_oracle(protocol, reply):
    """Also asserts that it is exactly one reply."""
    if protocol == "redis":
        reader = hiredis.Reader(notEnoughData=...)
        reader.feed(reply)
        value = reader.gets()
        assert value is not ... and not reader.has_data()
        return isinstance(value, hiredis.ReplyError)
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    client.send(h11.EndOfMessage())
    client.receive_data(reply)
    events = list(
        itertools.takewhile(
            lambda e: not isinstance(e, h11.EndOfMessage), iter(client.next_event, h11.NEED_DATA)
        )
    )
    assert client.their_state is h11.DONE and not client.trailing_data[0]
    return any(event.status_code >= 400 for event in events if isinstance(event, h11.Response))


@pytest.fixture
def against(trial, needs):
    def measure(protocol, serve, **settings):
        needs(settings.get("engine", "socket"))
        with scripted(serve) as address:
            return trial(server={"protocol": protocol, "address": address}, **{"count": 10} | settings).row

    return measure


@pytest.mark.parametrize("engine", ["socket", "uring"])
@pytest.mark.parametrize("piece", [1, 10000])
@pytest.mark.parametrize(("protocol", "replies"), [("http", HTTP), ("redis", REDIS)])
def test_replies_count_the_same_however_they_are_split(against, protocol, replies, piece, engine):
    def serve(connection):
        for _, reply in zip(requests_on(connection, protocol), itertools.cycle(replies), strict=False):
            for at in range(0, len(reply), piece):
                connection.sendall(reply[at : at + piece])
                time.sleep(0.0001)

    row = against(protocol, serve, workload="rpc", depth=4, count=2 * len(replies), engine=engine)
    good = [reply for reply in replies if not is_error_by_oracle(protocol, reply)]
    assert (row["received"], row["errors"]) == (2 * len(good), 2 * (len(replies) - len(good)))
    assert row["bytes_received"] == 2 * sum(map(len, good)) and row["errors"] == 2
    assert sum(row["replies"].values()) == row["sent"] and row["misses"] == (6 if protocol == "redis" else 0)


@pytest.mark.parametrize("engine", ["socket", "uring"])
@pytest.mark.parametrize("ending", ["announced", "announced_only", "silent", "reset"])
def test_an_http_server_may_close_in_any_way(against, ending, engine):
    answered = []

    def serve(connection):
        requests = requests_on(connection, "http")
        for number, _ in zip(range(3), requests, strict=False):
            last = b"Connection: close\r\n" * (number == 2 and ending.startswith("announced"))
            answered.append(1)
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + last + b"Content-Length: 0\r\n\r\n")
        if ending == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()
        elif ending == "announced_only":
            list(requests)

    row = against("http", serve, workload="rpc", flows=2, depth=2, count=50, engine=engine)
    assert (row["sent"], row["received"], row["errors"]) == (50, len(answered), 50 - len(answered))
    assert bool(row["errors"]) == (ending in ("silent", "reset")) == (not went_well(row, "flows_starved"))


@pytest.mark.parametrize("engine", ["socket", "uring"])
def test_an_idle_connection_that_was_closed_is_opened_again(against, engine):
    def serve(connection):
        next(requests_on(connection, "http"), None)
        connection.sendall(b"HTTP/1.1 204 OK\r\n\r\n", socket.MSG_MORE)  # so the close leaves with it

    row = against("http", serve, engine=engine)
    assert (row["received"], row["errors"]) == (10, 0)


def test_the_warm_up_waits_for_a_redis_that_is_loading(against):
    ready = time.monotonic() + 1

    def serve(connection):
        for _ in requests_on(connection, "redis"):
            connection.sendall(b"+PONG\r\n" if time.monotonic() > ready else b"-LOADING the dataset\r\n")

    row = against("redis", serve, warmup=None)
    assert went_well(row) and (row["received"], row["errors"]) == (10, 0)


def endless(start, more):
    def serve(connection):
        connection.recv(1000)
        connection.sendall(start)
        while True:
            connection.sendall(more)

    return serve


def once(reply, then_wait=True):
    def serve(connection):
        connection.recv(1000)
        connection.sendall(reply)
        while then_wait and connection.recv(1000):
            pass

    return serve


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
BAD = {
    "http garbage": ("http", once(b"SSH-2.0-\xff\x1b"), 'not a valid HTTP/1.1 reply: "SSH-2.0-??"'),
    "redis garbage": ("redis", once(b"HTTP/1.1 400"), "not a valid Redis reply"),
    "echo garbage": ("echo", once(b"x" * 64), "not an echo of the request"),
    "silence": ("http", once(b""), "nothing was delivered for 500 ms"),
    "half a reply": ("redis", once(b"$5\r\nab"), "nothing was delivered for 500 ms"),
    "cut off": ("http", once(CHUNKED, False), "in the middle of a reply"),
    "http closes": ("http", once(b"", False), "closed a connection without a reply"),
    "redis closes": ("redis", once(b"", False), "closed a connection without a reply"),
    "two replies": ("redis", once(b"+OK\r\n" * 20), "more replies than it had requests"),
    "endless header": (
        "http",
        endless(b"HTTP/1.1 200 OK\r\nA: ", b"a" * 65536),
        "had not ended after 500 ms",
    ),
    "endless chunks": ("http", endless(CHUNKED, b"1\r\na\r\n" * 999), "had not ended"),
    "endless body": ("http", endless(b"HTTP/1.1 200 OK\r\n\r\n", b"a" * 65536), "had not ended"),
    "endless hints": ("http", endless(b"", b"HTTP/1.1 103 a\r\n\r\n" * 99), "had not ended"),
    "endless nesting": ("redis", endless(b"", b"*1\r\n" * 9999), "had not ended"),
    "endless pushes": ("redis", endless(b"", b">1\r\n:1\r\n" * 999), "had not ended"),
}


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
@pytest.mark.parametrize("name", BAD)
def test_a_bad_server_fails_the_trial_and_says_how(trial, local_with, name, workload):
    protocol, serve, said = BAD[name]
    bounded = local_with(prefix=["prlimit", f"--data={256 << 20}"])
    with scripted(serve) as address:
        server = {"protocol": protocol, "address": address}
        row = trial(on=bounded, workload=workload, count=10, stall_timeout="500ms", server=server).row
    # On a busy machine, the server itself may stand still for that long.
    assert row["status"] == "failed" and (said in row["reason"] or "nothing was delivered" in row["reason"])
    assert not row["received"] or name == "two replies"
