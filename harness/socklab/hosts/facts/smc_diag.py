"""SMC sockets, from the netlink messages of the kernel's sock_diag. The layouts are in <linux/smc_diag.h>."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_MESSAGE = struct.Struct("<IH10x")  # nlmsghdr: length and type
_ATTRIBUTE = struct.Struct("<HH")  # nlattr: length and type
_SOCKET = struct.Struct("<2xB53xQ")  # smc_diag_msg: mode and inode
_SOCK_DIAG_BY_FAMILY = 20
_CONNINFO, _LGRINFO, _FALLBACK = 1, 2, 5
_PATHS = {0: "smc-r", 2: "smc-d"}
# The codes are SMC_CLC_DECL_* of Linux's net/smc/smc_clc.h; the upper half names the family.
_FALLBACK_REASONS = {
    0x0101: "out of memory",
    0x0201: "the RDMA link timed out",
    0x0202: "the second RDMA link timed out",
    0x0300: "a configuration error",
    0x0301: "the peer does not speak SMC",
    0x0302: "IPsec is in use",
    0x0303: "no usable RDMA device, or no enterprise id in common",
    0x0304: "the two ends have no SMC mode in common",
    0x0306: "a socket option that SMC lacks",
    0x0307: "the two ends are in different subnets",
    0x030A: "no active RDMA link",
    0x030C: "the two ends have no SMC version in common",
    0x0500: "the peer declined",
    0x0999: "an internal error of the kernel",
}


@dataclass(frozen=True)
class SmcSocket:
    path: str
    """smc-r, smc-d or tcp."""
    device: str
    fallback: str
    """Why it is tcp."""
    send_buffer: int
    recv_buffer: int


def smc_sockets(dump: bytes) -> dict[int, SmcSocket]:
    """By inode."""
    sockets = {}
    for kind, body in _records(_MESSAGE, memoryview(dump)):
        if kind != _SOCK_DIAG_BY_FAMILY:
            continue
        mode, inode = _unpack(_SOCKET.format, body)
        path = _PATHS.get(mode, "tcp")
        attributes = dict(_records(_ATTRIBUTE, body[_SOCKET.size :]))
        (device,) = _unpack("<x64s", attributes.get(_LGRINFO, b""))
        send_buffer, recv_buffer = _unpack("<4xII", attributes.get(_CONNINFO, b""))
        fallback = ""
        if path == "tcp" and _FALLBACK in attributes:
            own, peer = _unpack("<II", attributes[_FALLBACK])
            fallback = _explain(own) + (f": {_explain(peer)}" if peer else "")
        name = device.partition(b"\0")[0].decode(errors="replace")
        sockets[inode] = SmcSocket(path, name, fallback, send_buffer, recv_buffer)
    return sockets


def _records(header: struct.Struct, data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and the payload of each message or attribute. They begin at multiples of four bytes."""
    while len(data) >= header.size:
        length, kind = header.unpack_from(data)
        if not header.size <= length <= len(data):
            return
        yield kind, data[header.size : length]
        data = data[(length + 3) & ~3 :]


def _unpack(layout: str, data: bytes | memoryview) -> tuple[Any, ...]:
    """What is missing at the end reads as zero, as netlink structures grow between kernels."""
    return struct.unpack_from(layout, bytes(data).ljust(struct.calcsize(layout), b"\0"))


def _explain(code: int) -> str:
    reason = _FALLBACK_REASONS.get(code >> 16)
    return f"{reason} (0x{code:08x})" if reason else f"reason 0x{code:08x}"
