"""Do competing flows add up to the link's rate, and does FQ-CoDel share it out evenly?

BENCH_COUNT is the number of rounds, and BENCH_ROWS a regular expression that chooses rows by their names.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace

import socklab
from bench.link import PAYLOAD_SHARE, mostly_ok
from bench.result import Result, judge, median_interval
from socklab.analysis.flows.contest import Contest, contests
from socklab.analysis.flows.overlaps import overlaps
from socklab.analysis.flows.timeline import QUEUES
from socklab.store import StoredRun

COUNT = int(os.environ.get("BENCH_COUNT", "5"))
ROWS = re.compile(os.environ.get("BENCH_ROWS", ""))
RATE_BPS = 50e6
RTT_NS = 20e6
TOLERANCE = 0.02
LINK_TABLE = {"rtt": "20ms", "rate": "50 Mbit/s", "queue": "100ms"}
UNLIKE = [
    {"label": "cubic", "congestion": "cubic"},
    {"label": "bbr", "congestion": "bbr", "start": "1s"},
    {"label": "reno", "congestion": "reno", "rtt": "10ms"},
    {"label": "far", "congestion": "cubic", "rtt": "40ms"},
]
PROBE = {"label": "probe", "workload": "paced", "transport": "udp", "rate": "100/s"}


def study(flows: list[dict], duration: str, **link) -> tuple[Contest, list[dict]]:
    with tempfile.TemporaryDirectory() as out:
        settings = {"flow": flows, "link": LINK_TABLE | link, "duration": duration, "repetitions": COUNT}
        run = StoredRun.open(socklab.run(out=out, progress=False, **settings).folder)
        if not (found := contests(run)):
            raise RuntimeError(run.rows[0]["reason"])
        return next(iter(found.values())), run.rows


def of_sound_trials(result: Result, rows: list[dict]) -> Result:
    ok, detail = mostly_ok(rows)
    return replace(result, met=result.met and (ok or not result.target), detail=detail)


def full_link() -> Iterator[Result]:
    """Over all the time in which they overlapped, because a loss holds bytes back for a later interval."""
    contest, rows = study(UNLIKE[:3], "10s")
    ratios, queued = [], []
    for timeline in contest.timelines.values():
        overlap = max(overlaps(timeline), key=lambda each: len(each.rates_bps))
        ratios.append(sum(overlap.rates_bps) / (RATE_BPS * PAYLOAD_SHARE))
        queued.append((timeline.of(QUEUES["forward"], "queue_bytes")[overlap.stretch.intervals] > 0).mean())
    value, low, high = median_interval(ratios)
    name, met = "the rates of three flows over the link's", abs(value - 1) <= TOLERANCE
    result = of_sound_trials(Result(name, value, "within 2% of 1", met, low, high), rows)
    yield replace(result, detail=f"{result.detail}, a queue in {min(queued):.0%} of the intervals or more")


def fair_queueing() -> Iterator[Result]:
    """The FIFO is the control, which shows that these flows are not fair by themselves."""
    for aqm, fair, near in (("fq_codel", ">= 0.99", "<= 2"), ("fifo", "", "")):
        if not ROWS.search(f"Jain's index of four unlike flows, and a probe's median above rtt, with {aqm}"):
            continue
        contest, rows = study([*UNLIKE, PROBE], "12s", aqm=aqm)
        indices = [row["fairness"] for row in rows if row["trial"] in contest.timelines]
        extra = [(each.flows["probe"]["rtt_p50_ns"] - RTT_NS) / 1e6 for each in contest.timelines.values()]
        yield of_sound_trials(judge(f"Jain's index of four unlike flows with {aqm}", indices, fair), rows)
        yield of_sound_trials(judge(f"a probe's median above rtt with {aqm}, ms", extra, near), rows)


def measure() -> Iterator[Result]:
    if ROWS.search("the rates of three flows over the link's"):
        yield from full_link()
    yield from fair_queueing()
