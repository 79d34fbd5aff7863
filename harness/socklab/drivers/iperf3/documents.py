"""Finds iperf3's JSON results in a text, which may also hold warnings, prompts and other results."""

import json
import re
from collections.abc import Iterator
from typing import Any

Document = dict[str, Any]

_OBJECT = re.compile(r'\{\s*"')
# Old versions print a quotient of zeros as C does, which is not JSON.
_NOT_A_NUMBER = re.compile(r'(":[ \t]*+)-?(?:nan|inf)\b(?=\s*+[,}])')
_DECODER = json.JSONDecoder(strict=False)
_EVENTS = ("start", "interval", "end", "error", "server_output_json", "server_output_text")
_QUOTED_RESULT = re.compile(r'\{\s*"(?:start|event)"\s*:')


def documents(text: str) -> Iterator[tuple[int, Document]]:
    """Each result with the line where it begins. Streamed lines are joined into the usual form.

    Raises ValueError for JSON that is broken.
    """
    streamed: tuple[int, Document] | None = None
    for line, found in ((at, each) for at, outer in _objects(text) for each in _unwrapped(outer, at)):
        event, data = found["event"] if _is_event(found) else None, found.get("data")
        if streamed and event in (None, "start"):  # its writer was killed before the end
            yield streamed
            streamed = None
        if event is None:
            yield line, found
            continue
        streamed = streamed or (line, {"intervals": []})
        if event != "interval":
            streamed[1][event] = data
        elif "start" in streamed[1]:
            streamed[1]["intervals"].append(data)
        else:
            raise ValueError(
                f"line {line} has an interval of a test whose start is missing; give the whole file"
            )
        if event == "end":
            yield streamed
            streamed = None
    if streamed:
        yield streamed


def _is_event(found: Document) -> bool:
    return found.get("event") in _EVENTS and "data" in found


def _is_result(found: Document) -> bool:
    """A script's own object may have a `start` too."""
    start = found.get("start")
    if not isinstance(start, dict):
        return False
    return "intervals" in found or "test_start" in start or (not start and "error" in found)


def _unwrapped(outer: Document, line: int) -> Iterator[Document]:
    """The results and streamed lines in an object, in order. Scripts keep them under keys, or as strings."""
    waiting: list[object] = [outer]
    while waiting:
        found = waiting.pop()
        if isinstance(found, dict) and (_is_event(found) or _is_result(found)):
            yield found
        elif isinstance(found, dict) and found.keys() >= {"intervals", "end"}:
            raise ValueError(
                f"the result at line {line} lacks its 'start'; give the whole output of iperf3 -J"
            )
        elif isinstance(found, dict | list):
            waiting += reversed(found.values() if isinstance(found, dict) else found)
        elif isinstance(found, str) and _QUOTED_RESULT.search(found):
            try:
                waiting += reversed([each for _, each in _objects(found)])
            except ValueError as error:
                raise ValueError(f"in a string of the JSON at line {line}, {error}") from None


def _objects(text: str) -> Iterator[tuple[int, Document]]:
    """The outermost objects. The brackets and commas of an array are skipped like any other text."""
    text = _NOT_A_NUMBER.sub(r"\1null", text)
    line, counted, end = 1, 0, 0
    while opening := _OBJECT.search(text, end):
        line, counted = line + text.count("\n", counted, opening.start()), opening.start()
        try:
            found, end = _DECODER.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            raise ValueError(
                f"the JSON that begins at line {line} is cut short or damaged at line {error.lineno}; "
                "wait until iperf3 has ended, or remove that result from the file"
            ) from None
        except (RecursionError, ValueError):
            raise ValueError(
                f"the JSON at line {line} has deeper nesting or longer numbers than iperf3 writes; "
                "give the output of iperf3 -J"
            ) from None
        yield line, found
    if text[end:].rstrip().endswith("{") and end:
        raise ValueError("its last result is cut short; wait until iperf3 has ended, or remove that result")
