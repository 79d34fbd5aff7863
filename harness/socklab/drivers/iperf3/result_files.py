"""Reads files of iperf3's results, and makes a run of one trial from each test in them."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from socklab.drivers.iperf3.documents import documents
from socklab.drivers.iperf3.json_report import Report, error_of, read_report
from socklab.drivers.iperf3.report_figures import figures
from socklab.errors import InputError
from socklab.results.manifest import HostFacts, Manifest
from socklab.results.trial import Row, Trial
from socklab.scenario.toml_files import decode_text
from socklab.workloads.flood import Flood
from socklab.workloads.stream import Stream

MAX_FILE_BYTES = 128 << 20
MAX_TESTS = 10_000
_TOOL = "iperf3"
_SERVER_STOPPED = "the server has terminated"
"""A server that is stopped between two tests writes one more result, with this error."""


@dataclass
class _Test:
    """The reports of one or both sides, and the names of their files."""

    reports: list[Report]
    files: list[str]


@dataclass
class Imported:
    runs: list[tuple[Manifest, Trial]] = field(default_factory=list)
    never_began: list[str] = field(default_factory=list)
    """A message for each result that has neither a time nor settings, and so cannot be a run."""


def read_files(paths: Sequence[Path], tags: Mapping[str, str]) -> Imported:
    """The runs, oldest first. Raises InputError, which names the file and the cause."""
    imported = Imported()
    by_cookie: dict[str, list[_Test]] = {}
    count = 0
    for path in paths:
        try:
            for report in _reports(path, imported.never_began):
                _add(by_cookie.setdefault(report.cookie, []), report, path.name)
                if (count := count + 1) > MAX_TESTS:
                    raise ValueError(f"one import takes at most {MAX_TESTS:,} results; split them")
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
    tests = [test for tests in by_cookie.values() for test in tests]
    imported.runs = sorted((_run(test, tags) for test in tests), key=lambda run: run[0]["started"])
    return imported


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = b"" if (large := path.stat().st_size > MAX_FILE_BYTES) else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}; check the path") from None
    if large or len(raw) > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split it between two results")
    return decode_text(raw)


def _reports(path: Path, never_began: list[str]) -> Iterator[Report]:
    began, errors = False, []
    for number, (line, document) in enumerate(documents(_read(path))):
        try:
            report = read_report(document)
        except ValueError as error:
            raise ValueError(f"the result at line {line} cannot be imported: {error}") from None
        if report:
            began = True
            yield report
        elif number > MAX_TESTS:
            raise ValueError(f"one import takes at most {MAX_TESTS:,} results; split them")
        else:
            errors.append((line, error_of(document) or "no reason is given"))
    if not (began or errors):
        raise ValueError("has no JSON result of iperf3; run iperf3 with -J or --json-stream")
    never_began += [
        f"{path}: the test at line {line} never began ({error}), and is not stored"
        for line, error in errors
        if _SERVER_STOPPED not in error or not began
    ]


def _add(tests: list[_Test], report: Report, file: str) -> None:
    """A test counts once, even if its report comes twice or both of its sides are given."""
    if any(report in test.reports for test in tests):
        return
    for test in tests if report.cookie else ():
        if [each.is_client for each in test.reports] == [not report.is_client]:
            test.reports.append(report)
            test.files.append(file)
            return
    tests.append(_Test([report], [file]))


def _run(test: _Test, tags: Mapping[str, str]) -> tuple[Manifest, Trial]:
    client = next((each for each in test.reports if each.is_client), None)
    server = next((each for each in test.reports if not each.is_client), client and client.of_server)
    first = client or test.reports[0]
    shape = _shape(first)
    name = " ".join([_TOOL, str(shape["workload"]), *(f"{k}={v}" for k, v in list(shape.items())[1:])])
    case = {"case": name, "case_id": _digest(json.dumps([_TOOL, shape], sort_keys=True))}
    # The server is named as the client named it, so that its own report does not begin another history.
    sender, receiver = (first.host, first.peer) if first.is_client else (first.peer, first.host)
    started = datetime.fromtimestamp(first.started_s, UTC)
    columns = case | {"repetition": 0, "started": _iso(started)} | _settings(first)
    trial = figures(client, server).concluded(columns | {"sender_host": sender, "receiver_host": receiver})
    lasted = timedelta(seconds=(trial.row.get("elapsed_ns") or 0) / 1e9 + first.options.omit_s % 86400)
    files = list(dict.fromkeys(test.files))
    manifest: Manifest = {
        "name": f"{_TOOL}-{shape['workload']}",
        "description": f"Measured by iperf3 {first.version}, and imported from {' and '.join(files)}.",
        "started": _iso(started),
        "finished": _iso(started + min(lasted, datetime.max.replace(tzinfo=UTC) - started)),
        "tags": dict(tags),
        "scenario": {key: value for key, value in _settings(first).items() if value is not None},
        "cases": [{"case": name, "case_id": case["case_id"], "label": None, "swept": {}, "baseline": name}],
        "baseline": name,
        "placement": {"senders": [sender], "receivers": [receiver], "backend": None},
        "hosts": {host: _facts(report) for host, report in ((receiver, server), (sender, client)) if report},
        "imported": {"tool": _TOOL, "files": files, "digest": _digest(repr((client, server)))},
    }
    return manifest, trial


def _direction(report: Report) -> str:
    return "both" if len(report.directions) > 1 else next(iter(report.directions))


def _shape(report: Report) -> dict[str, object]:
    """What makes two tests alike, without the values that iperf3 has by default."""
    options = report.options
    rate: object = options.rate_bps and f"{options.rate_bps * options.streams / 1e6:.12g}Mbit/s"
    optional = {
        "direction": _direction(report) != "forward" and _direction(report),
        "flows": options.streams > 1 and options.streams,
        "rate": "unknown" if options.udp and rate is None else rate,
        "fq_rate": options.fq_rate_bps,
        "buffers": options.buffer,
        "mss": options.mss,
        "tos": options.tos,
        "gso": options.gso and "true",
        "gro": options.gro and "true",
    }
    workload = Flood.name if options.udp else Stream.name
    return {"workload": workload, "size": options.size} | {k: v for k, v in optional.items() if v}


def _settings(report: Report) -> Row:
    """Only those that iperf3 records. `rate` is in messages a second, as in every run."""
    options = report.options
    count = options.blocks or -(-options.bytes // options.size)
    return {
        "tool": _TOOL,
        "workload": Flood.name if options.udp else Stream.name,
        "transport": "udp" if options.udp else "tcp",
        "size": options.size,
        "flows": options.streams,
        "direction": _direction(report),
        "rate": options.rate_bps * options.streams / (8 * options.size) if options.rate_bps else None,
        "duration_ns": None if count else options.duration_s * 10**9 or None,
        "count": count or None,
        "warmup_ns": options.omit_s * 10**9,
        "send_buffer": options.buffer or None,
        "recv_buffer": options.buffer or None,
        "congestion": report.congestion,
        "tos": options.tos or None,
    }


def _facts(report: Report) -> HostFacts:
    return {"system": report.system or None, "iperf3": report.version or None}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def _iso(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds")
