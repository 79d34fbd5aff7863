"""One check for every cell of workload, transport, engine and wait that the agents say they have.

The test suite and `doctor --selftest` both run it. A new engine or transport joins through its registry row.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from socklab.results.trial import Trial
from socklab.scenario.case import Case, read_settings

COUNT = 60
"""Measured messages of each trial: enough to carry the sequence number past 2^32."""

_SHAPES: dict[str, dict[str, Any]] = {
    "pingpong": {},
    "rpc": {"flows": 3, "depth": 3},
    "paced": {"rate": 3000, "flows": 2},
    "flood": {"rate": 3000, "flows": 2, "batch": 4},
    "stream": {"flows": 2, "direction": "both"},
    "tiered": {"flows": 2, "backend": {"calls": 2}},
    "connect": {},
}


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
        for place, (workload, shape) in enumerate(_SHAPES.items()):
            if not _fits(workload, cell):
                continue
            sizes = _sizes(workload, cell["transport"], largest)
            for size in sizes if workload == "pingpong" else [sizes[(turn + place) % len(sizes)]]:
                point = cell | {"workload": workload, "size": size}
                settings = _settings(point, shape | unbatched if "batch" in shape else shape)
                found.append(Case(read_settings(settings), point=read_settings(point)))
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


def _fits(workload: str, cell: dict[str, Any]) -> bool:
    if workload == "connect":
        return cell in ({"transport": t, "wait": "block", "engine": "socket"} for t in ("tcp", "unix"))
    if workload == "flood":
        return bool(cell["transport"] == "udp")
    return cell["transport"] != "udp" or workload not in ("stream", "tiered")


def _sizes(workload: str, transport: str, largest: int) -> list[int]:
    if transport != "udp":
        return [16, 1021, largest]
    # With no reply to wait for, larger datagrams would overflow a receiver that is briefly off its CPU.
    return [16, 1021, min(largest, 65507)] if workload == "pingpong" else [24, 1021]


def _settings(point: dict[str, Any], shape: dict[str, Any]) -> dict[str, Any]:
    settings = point | shape | {"verify": True, "count": COUNT, "warmup": "2ms", "stall_timeout": "30s"}
    if point["transport"] == "udp":
        settings.pop("depth", None)
        settings |= {"drain": "10s"} if point["workload"] == "flood" else {"timeout": "10s"}
    elif point["size"] > 1 << 16:
        settings["count"] = COUNT // 10
        if point["transport"] != "shm":  # a buffer far smaller than a message forces short reads and writes
            settings["send_buffer"] = 1 << 16
    return settings


def breaches(case: Case, trial: Trial) -> list[str]:
    """What is wrong with the trial. A rate that a busy host missed is not wrong."""
    row, settings = trial.row, case.resolved("sender")
    codes = {warning["code"] for warning in row["warnings"]}
    if row["status"] != "ok" and not (row["status"] == "degraded" and "rate_missed" in codes):
        return [f"{row['status']}: {row['reason']}"]
    count = settings["count"] * (2 if settings["direction"] == "both" else 1)
    expected = {"sent": count, "received": count, "lost": 0, "duplicates": 0, "late": 0, "strays": 0}
    expected["bytes_received"] = count * settings["size"]
    if case.workload == "tiered":
        expected["backend_received"] = count * settings["calls"]
    found = []
    for column, value in expected.items():
        # The front tier's calls stay measured once they are, so a straggler of the warm-up may add its own.
        if row[column] != value and not (column == "backend_received" and row[column] > value):
            found.append(f"{column} is {row[column]}, not {value}")
    if "rtt" in trial.histograms and trial.histograms["rtt"].count != count:
        found.append(f"the histogram holds {trial.histograms['rtt'].count} round trips, not {count}")
    return found
