"""`server.frame`: where a reply ends, in a protocol that socklab does not know."""

from collections.abc import Mapping
from typing import Any

from socklab.settings import kinds
from socklab.settings.kinds import Kind
from socklab.settings.request_entries import read_table, request_text
from socklab.settings.request_fields import for_agent, pattern_of

_EXAMPLE = '{ length = "u32be", offset = 8, header = 24 }, { delimiter = "\\r\\n" } or { size = 64 }'
_LONGEST_DELIMITER = 256
_INTEGER = kinds.choice(
    "u8",
    *(f"u{bits}{order}" for bits in (16, 24, 32, 64) for order in ("be", "le")),
    aliases={"u8be": "u8", "u8le": "u8"},
)
_OFFSET, _STATUS = kinds.size("0 B", "65535 B"), kinds.count(0, 2**53)
_GOES_WITH = {
    "offset": ("length",),
    "header": ("length",),
    "status": ("length", "size"),
    **dict.fromkeys(("status_offset", "ok", "miss"), ("status",)),
}


def _delimiter(value: object) -> str:
    text = request_text(value.replace("\0", "{hex:00}") if isinstance(value, str) else value)
    pattern = pattern_of(text)
    if pattern.varies or not 0 < pattern.fixed_size <= _LONGEST_DELIMITER:
        raise ValueError(f'needs from 1 to {_LONGEST_DELIMITER} fixed bytes; write one such as "\\r\\n"')
    return text


_PARSERS = {
    "length": _INTEGER.parse,
    "offset": _OFFSET.parse,
    "header": kinds.size("0 B", "1 GiB").parse,
    "delimiter": _delimiter,
    "size": kinds.size("1 B", "1 GiB").parse,
    "status": _INTEGER.parse,
    "status_offset": _OFFSET.parse,
    "ok": _STATUS.parse,
    "miss": _STATUS.parse,
}
FRAME = Kind(
    "a table with `length`, `offset` and `header`, with `delimiter`, or with `size`",
    lambda value: read_table(value, _PARSERS, _EXAMPLE),
    unset=dict,
    named=True,
)


def framing_for_agent(frame: Mapping[str, Any]) -> dict[str, Any]:
    """Raises ValueError for keys that do not go together."""
    if len(frame.keys() & {"length", "delimiter", "size"}) != 1:
        raise ValueError(f"needs exactly one of length, delimiter and size; write {_EXAMPLE}")
    for key, needed in _GOES_WITH.items():
        if key in frame and not frame.keys() & needed:
            raise ValueError(f"{key} acts only with {' or '.join(needed)}; remove it")
    if "delimiter" in frame:
        return {"delimiter": for_agent(pattern_of(frame["delimiter"]).pieces[0].text)}
    length = _field(frame.get("length"), frame.get("offset", 0))
    status = _field(frame.get("status"), frame.get("status_offset", 0))
    if "size" in frame and status["offset"] + status["width"] > frame["size"]:
        raise ValueError("the status lies beyond the end of the reply; lower status_offset")
    ok, miss = frame.get("ok", 0), frame.get("miss")
    if ok == miss or max(ok, miss or 0) >= 256 ** status["width"]:
        raise ValueError(f"ok and miss must be two different values that fit a {frame['status']}; change one")
    header = frame.get("size", frame.get("header", length["offset"] + length["width"]))
    return {"header": header, "length": length, "status": status, "ok": ok, "miss": miss}


def _field(integer: str | None, offset: int) -> dict[str, int]:
    """Its width is 0 if there is none."""
    bits = int(integer.strip("ubel")) if integer else 0
    return {"offset": offset, "width": bits // 8, "big_endian": not str(integer).endswith("le")}
