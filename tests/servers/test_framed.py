"""`protocol = "framed"`, against memcached and against servers that split, lie or never end."""

import re
import socket
import struct
import time

import pytest

import socklab
from lab import servers, tool
from lab.taps import went_well
from socklab.runner.permission import actions

MEMCACHED = {"length": "u32be", "offset": 8, "header": 24, "status": "u16be", "status_offset": 6, "miss": 1}
INTEGERS = ["u8", *(f"u{bits}{order}" for bits in (16, 24, 32, 64) for order in ("be", "le"))]


def binary(opcode, key, extras=b"", value=b""):
    body = extras + key + value
    return struct.pack(">BBHB3xI12x", 0x80, opcode, len(key), len(extras), len(body)) + body


@pytest.fixture
def memcached(tmp_path):
    with servers.running(f"{tool('memcached')} -u nobody -l {{address}} -p {{port}}", tmp_path) as (
        _,
        address,
    ):
        yield address


def stats_of(address):
    with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as connection:
        connection.sendall(b"stats\r\nquit\r\n")
        return {name: int(n) for name, n in re.findall(r"STAT (\w+) (\d+)\n", connection.makefile().read())}


def answering(reply):
    """Sends one byte at a time."""

    def serve(connection):
        while connection.recv(1):
            for at in range(len(reply)):
                connection.sendall(reply[at : at + 1])

    return servers.scripted(serve)


def framed(address, frame, **more):
    return {"protocol": "framed", "address": address, "frame": frame, "request": b"\xff"} | more


@pytest.mark.parametrize("shape", [{"workload": "rpc", "flows": 2, "depth": 5}, {"workload": "connect"}])
def test_memcached_counts_its_binary_requests_as_socklab_does(run, memcached, tmp_path, shape):
    (tmp_path / "get.bin").write_bytes(binary(0, b"key"))
    (tmp_path / "set.bin").write_bytes(binary(1, b"key", bytes(8), bytes(range(256))))
    (file := tmp_path / "memcached.toml").write_text(f"""
        [server]
        protocol = "framed"
        address = "{memcached}"
        frame = {{ length = "u32be", offset = 8, header = 24, status = "u16be", status_offset = 6, miss = 1 }}
        load = {{ request_file = "set.bin", count = 3 }}
        on_connect = [{{ request = "{{hex:{binary(10, b"").hex()}}}" }}]
        requests = [
          {{ name = "hit", request_file = "get.bin" }},
          {{ name = "miss", request = "{{hex:{binary(0, b"abc")[:24].hex()}}}abc" }},
          {{ name = "set", request_file = "set.bin" }},
        ]""")
    (row,), done = run(file, **shape)
    assert went_well(row, "flows_starved"), row["reason"]  # each flow has a thread of memcached
    own, theirs = done.requests.set_index("name"), stats_of(memcached)
    assert list(own["received"]) == [theirs["get_hits"], theirs["get_misses"], theirs["cmd_set"] - 3]
    assert list(own["misses"]) == [0, theirs["get_misses"], 0]
    assert row["replies"] == {"nil": row["misses"], "ok": 200 - row["misses"]}
    assert own["bytes_received"]["hit"] == theirs["get_hits"] * (24 + 4 + 256)


def test_a_status_that_is_no_success_is_an_error(trial, memcached):
    row = trial(count=5, server=framed(memcached, MEMCACHED, request=binary(0x7F, b""))).row
    assert (row["status"], row["errors"]) == ("failed", 5) and "status 129" in row["reason"]


def test_bytes_from_python_are_sent_as_they_are_and_can_be_resumed(run):
    data, seen = bytes(range(256)) + b"{seq} ${hex:00} {password} {secret:HOME}", []

    def serve(connection):
        stream = connection.makefile("rb")
        while request := stream.read(len(data)):
            seen.append(request)
            connection.sendall(b"\0\xfe")

    with servers.scripted(serve) as address:
        more = {"request": data, "on_connect": [data], "load": {"request": data, "count": 2}}
        (row,), done = run(server=framed(address, {"delimiter": b"\0\xfe"}, **more))
        socklab.run(resume=done.folder, allow="commands", progress=False)
    assert seen == [data] * (1 + 2 + 1 + 200) and row["size"] == len(data)


@pytest.mark.parametrize("integer", INTEGERS)
def test_each_length_field_counts_replies_that_are_split_at_every_byte(trial, integer):
    size = 5 if integer == "u8" else 258
    field = size.to_bytes(int(integer.strip("ubel")) // 8, "little" if "le" in integer else "big")
    reply = b"abc" + field + b"\xff" * size
    with answering(reply) as address:
        row = trial(
            workload="rpc", depth=3, count=9, server=framed(address, {"length": integer, "offset": 3})
        ).row
    assert (row["received"], row["bytes_received"]) == (9, 9 * len(reply)), row["reason"]


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
@pytest.mark.parametrize(
    ("frame", "reply"),
    [
        ({"delimiter": "\r\n\r\0"}, b"a\r\r\n\r\n\r\0"),
        ({"size": 7}, b"1234567"),
        ({"length": "u16be", "header": 0}, b"\0\5abc"),
    ],
)
def test_the_other_frames_count_split_replies_too(trial, workload, frame, reply):
    with answering(reply) as address:
        row = trial(workload=workload, count=20, server=framed(address, frame)).row
    assert (row["received"], row["bytes_received"]) == (20, 20 * len(reply)), row["reason"]


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
@pytest.mark.parametrize(
    ("frame", "reply", "words"),
    [
        ({"length": "u32be"}, b"\xff" * 4, "says 4294967295 bytes"),
        ({"length": "u64le"}, b"\xff" * 8, "says 18446744073709551615 bytes"),
        ({"length": "u8", "header": 0}, b"\0", "would end before"),
        ({"size": 60}, bytes(61), "more replies than it had requests"),
    ],
)
def test_a_wrong_frame_fails_the_trial(trial, workload, frame, reply, words):
    def serve(connection):
        while connection.recv(1):
            connection.sendall(reply)

    with servers.scripted(serve) as address:
        row = trial(workload=workload, count=5, server=framed(address, frame)).row
    assert row["status"] == "failed" and words in row["reason"]


@pytest.mark.parametrize("workload", ["pingpong", "connect"])
def test_a_greeting_is_not_taken_for_a_reply(trial, workload):
    """Each reply comes long after the one before, so only the last shows that there is one too many."""

    def serve(connection):
        connection.sendall(b"hello\n")
        while connection.recv(1):
            time.sleep(0.3)
            connection.sendall(b"reply\n")

    with servers.scripted(serve) as address:
        row = trial(workload=workload, count=4, server=framed(address, {"delimiter": "\n"})).row
    assert row["status"] == "failed" and "more replies than it had requests" in row["reason"]


def test_a_wrong_delimiter_is_named_as_the_cause_of_the_stall(trial):
    with answering(b"reply\n") as address:
        row = trial(count=5, stall_timeout="2s", server=framed(address, {"delimiter": "\r\n"})).row
    assert row["status"] == "failed" and re.search("its end did not come.*server.frame", row["reason"])


def test_a_reply_without_end_fails_the_trial(trial):
    def serve(connection):
        while True:
            connection.sendall(bytes(1 << 20))

    with servers.scripted(serve) as address:
        row = trial(count=1, server=framed(address, {"delimiter": "\n"})).row
    assert row["status"] == "failed" and re.search("no delimiter|had not ended", row["reason"])


def case_of(**server):
    return socklab.Scenario(server={"protocol": "framed", "command": "true"} | server).cases()[0]


def test_the_bytes_of_a_file_shape_the_id_and_its_path_needs_permission(tmp_path):
    for name, data in {"a": b"1", "b": b"1", "c": b"2"}.items():
        (tmp_path / name).write_bytes(data)
    a, b, c = (case_of(frame={"size": 1}, request_file=tmp_path / name) for name in "abc")
    assert a.id == b.id != c.id
    assert f"sender: send as server.request_file: {tmp_path / 'a'}" in actions([a])["commands"]


def test_a_run_never_mixes_two_versions_of_a_file(run, tmp_path):
    (file := tmp_path / "request.bin").write_bytes(b"a")

    def serve(connection):
        while connection.recv(1):
            file.write_bytes(b"bb")
            connection.sendall(b"c")

    with servers.scripted(serve) as address, pytest.raises(socklab.Error, match="changed during the run"):
        run(
            server=framed(address, {"size": 1}, request=None, request_file=file),
            count=1,
            warmup=0,
            repetitions=2,
        )
    (folder,) = (tmp_path / "out").iterdir()
    with pytest.raises(socklab.InputError, match="other bytes in a request_file"):
        socklab.run(resume=folder, allow="commands")


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"request": "a"}, "exactly one of length, delimiter and size"),
        ({"request": "a", "frame": {"size": 1, "delimiter": "a"}}, "exactly one"),
        ({"request": "a", "frame": {"size": 1, "offset": 1}}, "offset acts only with length"),
        ({"request": "a", "frame": {"length": "u32"}}, "u32be"),
        ({"request": "a", "frame": {"delimiter": ""}}, "from 1 to 256"),
        ({"request": "a", "frame": {"size": 1, "status": "u16be"}}, "beyond the end"),
        ({"frame": {"size": 1}}, "needs bytes to answer"),
        ({"frame": {"size": 1}, "request_file": "/dev/zero"}, "not a regular file"),
        ({"frame": {"size": 1}, "requests": [{"request_file": "absent"}]}, "absent cannot be read"),
        ({"frame": {"size": 1}, "request": bytes(1 << 20)}, "256 KiB"),
    ],
)
def test_a_mistake_is_refused_with_its_remedy(server, words):
    with pytest.raises(socklab.InputError, match=re.escape(words)):
        case_of(**server)
