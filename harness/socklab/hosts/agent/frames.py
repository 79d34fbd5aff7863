"""The agent protocol's framing: a marker, then frames of two u32 lengths, a JSON head and a blob.

An agent sends codes and raw text. They are worded and parsed here, as each frame is read.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from socklab.errors import HostError
from socklab.hosts.agent_messages import failure
from socklab.hosts.facts.evidence import interpret_evidence
from socklab.hosts.facts.host_facts import interpret_facts

PROTOCOL = 1
MARKER = b"\x00socklab-agent-1\n"
MAX_HEAD = 64 << 20
MAX_BLOB = 256 << 20
MAX_NOISE = 16 << 20
_LENGTHS = struct.Struct("<II")


class Frame(NamedTuple):
    head: dict[str, Any]
    blob: bytes = b""


def encode(head: dict[str, Any], blob: bytes = b"") -> bytes:
    text = json.dumps(head, allow_nan=False, separators=(",", ":")).encode()
    _check_lengths(len(text), len(blob))
    return _LENGTHS.pack(len(text), len(blob)) + text + blob


def read_frames(read: Callable[[], bytes]) -> Iterator[Frame]:
    """Yields the frames of a stream until `read` returns nothing. What precedes the marker is skipped."""
    buffer = _skip_noise(read)
    if buffer is None:
        return

    def fill(size: int) -> bool:
        while len(buffer) < size:
            piece = read()
            if not piece:
                return False
            buffer.extend(piece)
        return True

    while fill(_LENGTHS.size):
        head_size, blob_size = _LENGTHS.unpack_from(buffer)
        _check_lengths(head_size, blob_size)
        blob_at = _LENGTHS.size + head_size
        if not fill(blob_at + blob_size):
            break
        with memoryview(buffer) as view:
            head, blob = bytes(view[_LENGTHS.size : blob_at]), bytes(view[blob_at : blob_at + blob_size])
        del buffer[: blob_at + blob_size]
        yield Frame(_interpret(_parse_head(head)), blob)
    if buffer:
        raise HostError("its output ended inside a frame")


def _skip_noise(read: Callable[[], bytes]) -> bytearray | None:
    """What follows the marker, or None when the output ends before it."""
    window, skipped = b"", 0
    while piece := read():
        window += piece
        _, found, rest = window.partition(MARKER)
        if found:
            return bytearray(rest)
        skipped += len(piece)
        if skipped > MAX_NOISE:
            raise HostError(f"over {MAX_NOISE >> 20} MiB of other output came first; quieten the login shell")
        window = window[-len(MARKER) :]
    return None


def _check_lengths(head: int, blob: int) -> None:
    if head > MAX_HEAD or blob > MAX_BLOB:
        raise HostError(
            f"a frame with a head of {head} B and a blob of {blob} B exceeds the limits "
            f"of {MAX_HEAD >> 20} MiB and {MAX_BLOB >> 20} MiB"
        )


def _parse_head(text: bytes) -> dict[str, Any]:
    try:
        head = json.loads(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        head = None
    if not isinstance(head, dict) or not isinstance(head.get("type"), str):
        raise HostError(f"it sent a frame that is no JSON object with a type: {text[:60]!r}")
    return head


def _interpret(head: dict[str, Any]) -> dict[str, Any]:
    try:
        match head["type"]:
            case "error":
                return _failure(head, "error") | {key: head[key] for key in head.keys() & {"type", "part"}}
            case "facts":
                return interpret_facts(head)
            case "result":
                return _interpret_result(head)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise HostError(f"it sent a malformed {head['type']} frame ({error!r})") from None
    return head


def _failure(head: dict[str, Any], key: str) -> dict[str, Any]:
    number = head.pop("errno", 0)
    return failure(head[key]) | ({"errno": number} if number else {})


def _interpret_result(head: dict[str, Any]) -> dict[str, Any]:
    if "failure" in head:
        head["failure"] = _failure(head, "failure")
    for key in head.keys() & {"evidence", "backend_evidence"}:
        head[key], problem = interpret_evidence(head[key])
        if problem:
            head.setdefault("failure", {"status": "failed", "reason": problem})
    return head
