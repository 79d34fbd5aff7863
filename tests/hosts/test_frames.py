import contextlib
import re
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from socklab.errors import HostError
from socklab.hosts import agent_messages
from socklab.hosts.agent.frames import MARKER, MAX_BLOB, MAX_HEAD, Frame, encode, read_frames

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
heads = st.dictionaries(st.text(), st.text() | st.integers(), max_size=3).map(lambda d: d | {"type": "t"})


def frames_of(data, piece=1 << 20):
    pieces = (data[start : start + piece] for start in range(0, len(data), piece))
    return list(read_frames(lambda: next(pieces, b"")))


@quick
@given(st.binary(), st.lists(st.builds(Frame, heads, st.binary()), max_size=3), st.integers(1, 40))
def test_frames_survive_any_noise_and_any_split(noise, frames, piece):
    data = (
        noise.replace(b"socklab", b"") + MARKER[:-1] + MARKER + b"".join(encode(*frame) for frame in frames)
    )
    assert frames_of(data, piece) == frames


@quick
@given(st.binary(max_size=60), st.integers(0, 30), st.integers(0, 30))
def test_rubbish_is_a_host_error_and_nothing_else(data, head, blob):
    with contextlib.suppress(HostError):
        for frame in frames_of(MARKER + struct.pack("<II", head, blob) + data):
            assert isinstance(frame.head["type"], str)


@pytest.mark.parametrize("lengths", [(MAX_HEAD + 1, 0), (2, MAX_BLOB + 1), (2**32 - 1, 2**32 - 1)])
def test_an_oversize_frame_is_refused_before_it_is_read(lengths):
    pieces = iter([MARKER + struct.pack("<II", *lengths)])
    with pytest.raises(HostError, match="exceeds the limits"):
        next(read_frames(pieces.__next__))


@pytest.mark.parametrize(
    "head", [b"[]", b'{"type":1}', b"\xff", b"[" * 100_000, b'{"type":"t","n":' + b"9" * 9999 + b"}"], ids=len
)
def test_a_head_that_is_no_typed_object_is_refused(head):
    with pytest.raises(HostError, match="no JSON object"):
        frames_of(MARKER + struct.pack("<II", len(head), 0) + head)


def test_a_cut_frame_is_no_clean_end():
    with pytest.raises(HostError, match="inside a frame"):
        frames_of(MARKER + encode({"type": "result"}, b"samples")[:-1])


def test_endless_noise_is_given_up_on():
    with pytest.raises(HostError, match="quieten the login shell"):
        next(read_frames(lambda: bytes(1 << 20)))


def as_read(head):
    return frames_of(MARKER + encode(head))[0].head


def coded_messages():
    """The code and the number of arguments of each error and warning in the agent's sources."""
    call = r'(?:throw_error\(|Message\(|throw_if\([^;]*?,\s*)"([a-z_0-9]+)"([^;]*);'
    for path in Path(__file__).parents[2].glob("native/**/*.?pp"):
        for codes in re.findall(r'throw_error\([^;"]*\? "(\w+)" : "(\w+)"\)', path.read_text()):
            yield from ((code, 0) for code in codes)
        for code, rest in re.findall(call, path.read_text()):
            rest = re.sub(r'"[^"]*"', "", rest)
            while (flatter := re.sub(r"\([^()]*\)", "", rest)) != rest:
                rest = flatter
            yield code, rest.count(",")


def test_every_code_of_the_agent_has_a_wording_that_uses_all_its_arguments():
    wordings = (
        agent_messages.FAILED
        | agent_messages.UNSUPPORTED
        | {w["code"]: w["cause"] for w in agent_messages.WARNINGS}
    )
    worded = {(code, len(set(re.findall(r"\{\d\}", str(text))))) for code, text in wordings.items()}
    assert set(coded_messages()) == worded | {("option_refused", 2), ("not_on_windows", 1)}


@pytest.mark.parametrize(
    ("sent", "status", "reason"),
    [
        ("cannot_pin\x1f7\x1fno {such} CPU", "unsupported", "cannot pin a thread to CPU 7: no {such} CPU"),
        ("option_refused\x1fbusy_poll_ns\x1fdenied", "unsupported", "the socket refused `busy_poll`: denied"),
        ("not_on_windows\x1fcork", "unsupported", "`cork` cannot act on Windows: there is no TCP_CORK"),
        ("call_failed\x1fsend\x1fBroken pipe", "failed", "send: Broken pipe"),
        ("std::bad_alloc", "failed", "std::bad_alloc"),
    ],
)
def test_an_error_is_worded_as_it_is_read(sent, status, reason):
    head = as_read({"type": "error", "error": sent})
    assert (head["status"], head["reason"], "remedy" in head) == (status, reason, status == "unsupported")


def test_a_frame_that_lacks_its_parts_is_a_host_error():
    with pytest.raises(HostError, match="malformed error frame"):
        as_read({"type": "error", "error": "cannot_pin"})


def result_with(**evidence):
    return as_read({"type": "result", "evidence": {"path": "tcp", "interface_counters": ["", ""]} | evidence})


def test_only_interfaces_whose_counters_moved_are_in_the_evidence():
    def reading(**interfaces):
        rows = (f"{name}:{rx} 1 0 0 0 0 0 0 {tx} 1 0 0 0 0 0 0" for name, (rx, tx) in interfaces.items())
        return (
            "Inter-| Receive\n face |bytes packets errs drop fifo frame compressed multicast|bytes packets\n"
            + "\n".join(rows)
        )

    readings = [reading(lo=(5, 5), eth0=(10, 900)), reading(lo=(5, 5), eth0=(70, 100), new0=(1, 1))]
    assert result_with(interface_counters=readings)["evidence"] == {
        "path": "tcp",
        "interface_bytes": {"eth0": {"received": 60, "sent": -800}},
    }


def smc_message(inode, mode, attributes):
    """A smc_diag_msg is 64 bytes, with the mode at 2 and the inode at 56."""
    body = bytes([43, 1, mode]).ljust(56, b"\0") + inode.to_bytes(8, "little")
    for kind, value in attributes.items():
        body += struct.pack("<HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
    return struct.pack("<IHHII", 16 + len(body), 20, 2, 1, 0) + body


def raw_sockets(inodes=(), rsockets=0, interface="eth0"):
    rdma = "/sys/class/infiniband"
    dump = smc_message(7, 0, {2: b"\1" + b"mlx5_1".ljust(146, b"\0"), 1: struct.pack("<III", 9, 4096, 8192)})
    dump += smc_message(8, 1, {5: struct.pack("<II", 0x05000000, 0x03030002)})
    dump += struct.pack("<IHHIIi", 20, 3, 2, 1, 0, 0)

    def counters(count):
        files = {
            f"{rdma}/{device}/ports/{port}/hw_counters/{name}": f"{count}\n"
            for device in ("rxe0", "mlx5_1")
            for port in (1, 2)
            for name in ("sent_pkts", "lifespan")
        }
        files["/proc/net/snmp"] = f"Udp: InDatagrams NoPorts\nUdp: {count} 3\n"
        files["/proc/net/snmp6"] = f"Ip6InReceives \t9\nUdp6InDatagrams \t{2 * count}\n"
        return {"files": files, "tcp_bytes": 10 * count}

    return {
        "count": len(inodes) + rsockets,
        "rsockets": rsockets,
        "smc_inodes": inodes,
        "smc_diag": dump.hex(),
        "interface": interface,
        "device_files": {
            f"{rdma}/rxe0/node_desc": "rxe\n",
            f"{rdma}/rxe0/ports/1/gid_attrs/ndevs/0": "eth0\n",
            f"{rdma}/mlx5_1/node_desc": "adapter\n",
        },
        "before": counters(1),
        "after": counters(5),
    }


def test_one_smc_socket_that_fell_back_makes_the_path_tcp():
    assert result_with(sockets=raw_sockets([7]))["evidence"]["path"] == "smc-r"
    assert result_with(sockets=raw_sockets([7, 8]))["evidence"] == {
        "path": "tcp",
        "sockets": {"smc-r": 1, "tcp": 1},
        "fallback": "the peer declined (0x05000000): "
        "no usable RDMA device, or no enterprise id in common (0x03030002)",
        "smc_send_buffer": 4096,
        "smc_recv_buffer": 8192,
        "devices": {"mlx5_1": {"software": False, "counters": {"sent_pkts": 8}}},
        "kernel_tcp_bytes": 40,
        "namespace": {"udp_datagrams_received": 12},
    }


def test_an_smc_socket_that_the_kernel_does_not_list_fails_the_trial():
    assert "failure" not in result_with(sockets=raw_sockets([7]))
    assert "does not list" in result_with(sockets=raw_sockets([7, 99]))["failure"]["reason"]


@pytest.mark.parametrize(("interface", "devices"), [("eth0", {"rxe0"}), ("bond0", {"rxe0", "mlx5_1"})])
def test_rsockets_are_on_the_device_of_their_interface_or_else_on_any(interface, devices):
    evidence = result_with(sockets=raw_sockets(rsockets=2, interface=interface))["evidence"]
    assert (evidence["path"], evidence["sockets"]) == ("rsocket", {"rsocket": 2})
    assert evidence["devices"].keys() == devices
    assert evidence["devices"]["rxe0"]["software"]


@pytest.mark.parametrize(("plain", "fast", "confirmed"), [(400, 49, True), (400, 50, False), (199, 0, False)])
def test_the_windows_fast_path_is_confirmed_only_if_it_alone_bypasses_ip(plain, fast, confirmed):
    probe = {"messages": 200, "ip_packets_plain": plain, "ip_packets_fast_path": fast}
    evidence = result_with(probe=probe, warnings=["wine\x1f8.0"])["evidence"]
    assert evidence["confirmed"] is confirmed
    codes = [warning["code"] for warning in evidence["warnings"]]
    assert codes == (["wine"] if confirmed else ["wine", "fast_path_unconfirmed"])
