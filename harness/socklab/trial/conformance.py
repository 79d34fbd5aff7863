"""One check for every cell of workload, transport, engine and wait that the agents say they have.

The test suite and `doctor --selftest` both run it. A new engine or transport joins through its registry row.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, cast

from socklab.errors import InputError
from socklab.results.findings import codes_of
from socklab.results.trial import Trial, TrialRow
from socklab.scenario.case import Case, read_settings
from socklab.workloads import DEFAULT_WORKLOAD, WORKLOADS, Workload

COUNT = 60
"""Measured messages of each trial: enough to carry the sequence number past 2^32."""


def cases(
    capabilities: Mapping[str, Mapping[str, Any]], largest: int = 1 << 20, *, fabric: bool = False
) -> list[Case]:
    """Ping-pong at the smallest, an odd and the largest size, and each other workload at one of them in turn.

    The RDMA transports join only with `fabric`: where the data addresses are on RDMA devices.
    """
    if not fabric:
        capabilities = {name: row for name, row in capabilities.items() if name not in ("rsocket", "smc")}
    found = []
    turns = itertools.count()
    for cell in _cells(capabilities):
        turn = next(turns)
        unbatched = {} if capabilities.get(cell.get("engine", ""), {}).get("batches", True) else {"batch": 1}
        for place, workload in enumerate(WORKLOADS.values()):
            if not _fits(workload, cell):
                continue
            shape = dict(workload.self_test) | (unbatched if "batch" in workload.self_test else {})
            sizes = _sizes(workload, cell["transport"], largest)
            for size in sizes if workload.name == DEFAULT_WORKLOAD else [sizes[(turn + place) % len(sizes)]]:
                point = cell | {"workload": workload.name, "size": size}
                found.append(
                    Case(read_settings(_settings(workload, point | shape)), point=read_settings(point))
                )
    return found


def _cells(capabilities: Mapping[str, Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    available = {name: row for name, row in capabilities.items() if row["available"]}
    for engine, row in available.items():
        for transport, wait in itertools.product(row.get("transports", ()), row.get("waits", ())):
            if transport in available and (transport, wait) != ("rsocket", "epoll"):
                cell = {"transport": transport, "wait": wait} | (
                    {} if transport == "shm" else {"engine": engine}
                )
                yield cell
                if transport == "tcp" and "fast_path" in available:
                    yield cell | {"fast_path": True}


def _fits(workload: Workload, cell: dict[str, Any]) -> bool:
    if "fast_path" in cell and not workload.keeps_connections:
        return False
    try:
        Case(read_settings(cell | {"workload": workload.name, **workload.self_test})).check()
    except InputError:
        return False
    return True


def _sizes(workload: Workload, transport: str, largest: int) -> list[int]:
    if transport != "udp":
        return [16, 1021, largest]
    # With several in flight, larger datagrams would overflow a receiver that is briefly off its CPU.
    return [24, 1021] if "flows" in workload.settings else [16, 1021, min(largest, 65507)]


def _settings(workload: Workload, given: dict[str, Any]) -> dict[str, Any]:
    settings = given | {"verify": True, "count": COUNT, "warmup": "2ms", "stall_timeout": "30s"}
    if given["transport"] == "udp":
        settings.pop("depth", None)
        settings["drain" if workload.one_way else "timeout"] = "10s"
    elif given["size"] > 1 << 16:
        settings["count"] = COUNT // 10
        if given["transport"] != "shm":  # a buffer far smaller than a message forces short reads and writes
            settings["send_buffer"] = 1 << 16
    return settings


def breaches(case: Case, trial: Trial) -> list[str]:
    """What is wrong with the trial. A rate that a busy host missed is not wrong."""
    row, settings = trial.row, case.settings("sender")
    excused = row["status"] == "degraded" and set(codes_of(cast(TrialRow, row), "degraded")) == {
        "rate_missed"
    }
    if row["status"] != "ok" and not excused:
        return [f"{row['status']}: {row['reason']}"]
    count = (settings.count or 0) * (2 if settings.direction == "both" else 1)
    expected = {"sent": count, "received": count, "lost": 0, "duplicates": 0, "late": 0, "strays": 0}
    expected["bytes_received"] = count * settings.size
    if "backend" in case.roles:
        expected["backend_received"] = count * settings.calls
    found = []
    for column, value in expected.items():
        # The front tier's calls stay measured once they are, so a late warm-up page may add its own.
        if row[column] != value and not (column == "backend_received" and row[column] > value):
            found.append(f"{column} is {row[column]}, not {value}")
    if "rtt" in trial.histograms and trial.histograms["rtt"].count != count:
        found.append(f"the histogram holds {trial.histograms['rtt'].count} round trips, not {count}")
    return found
