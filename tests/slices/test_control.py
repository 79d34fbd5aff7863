"""The control that decides whether slices give the unbroken figure, on simulated paths with known rates."""

import random

import pytest

from socklab.slices.control import Control, Window, is_unchanged

MS = 1_000_000
CYCLE_NS, HANDOVER_NS = 100_000, 300_000


class Path:
    """Round trips on a machine that changes its speed by a fifth, and stalls now and then.

    A limit lets `share` of the machine's slower rate through. It adds to its bucket every `period_ns`.
    """

    def __init__(self, seed, share=None, burst=0, period_ns=25_000, stalls_per_s=2):
        self.random, self.now_ns, self.cycle_ns = random.Random(seed), 0.0, CYCLE_NS
        self.share, self.period_ns, self.stalls_per_s = share, period_ns, stalls_per_s
        self.burst = self.tokens = burst
        self.periods = 0

    def request(self):
        if self.random.random() < CYCLE_NS / (200 * MS):
            self.cycle_ns = self.random.choice([CYCLE_NS, CYCLE_NS / 1.2])
        self.now_ns += self.cycle_ns * self.random.uniform(0.9, 1.1)
        if self.random.random() < self.stalls_per_s * CYCLE_NS / 1e9:
            self.now_ns += 2 * MS
        while self.share:
            periods = int(self.now_ns // self.period_ns)
            added = (periods - self.periods) * self.period_ns * self.share / CYCLE_NS
            self.tokens, self.periods = min(self.tokens + added, self.burst), periods
            if self.tokens >= 1:
                self.tokens -= 1
                break
            self.now_ns = (periods + 1) * self.period_ns

    def window(self, length_ns):
        began_ns, requests = self.now_ns, 0
        while self.now_ns < began_ns + length_ns:
            self.request()
            requests += 1
        return Window(self.now_ns - began_ns, requests)

    def turn(self, pause_ns, warm_ns, window_ns, windows):
        self.now_ns += pause_ns + HANDOVER_NS
        self.window(warm_ns + 1)
        for _ in range(4):
            self.request()
        return [self.window(window_ns) for _ in range(windows)]


class Disturbed(Path):
    """Once, for half a second, the machine loses a quarter of its time."""

    def request(self):
        if 200 * MS < self.now_ns < 700 * MS and self.random.random() < 1 / 120:
            self.now_ns += 4 * MS
        super().request()


class Stolen(Path):
    """The machine loses a third of its time, in stalls that are about as long as a window."""

    def request(self):
        began_ns = self.now_ns
        super().request()
        if self.random.random() < (self.now_ns - began_ns) / (4 * MS):
            self.now_ns += self.random.expovariate(1 / (2 * MS))


def passes(kind=Path, machines=10, **path):
    control = Control(1000 * MS, CYCLE_NS, HANDOVER_NS, 5, 1)
    ratios = [control.run(kind(seed, **path).turn) for seed in range(machines)]
    return sum(ratio is not None and is_unchanged(ratio) for ratio in ratios)


@pytest.mark.parametrize("path", [{}, {"stalls_per_s": 20}, {"share": 1.5, "burst": 100}], ids=str)
def test_drift_stalls_and_a_limit_that_is_never_reached_keep_the_slices(path):
    assert passes(**path) == 10


def test_a_burst_of_other_load_keeps_the_slices_and_hides_no_limit():
    assert passes(Disturbed) == 10
    assert passes(Disturbed, share=0.9, burst=9000, period_ns=1000 * MS) == 0


@pytest.mark.parametrize("share", [0.4, 0.6, 0.63])
def test_steps_that_scatter_do_not_let_a_limit_pass_by_chance(share):
    assert passes(Stolen, machines=40, share=share, burst=400) == 0


@pytest.mark.parametrize(
    "path",
    [
        {"share": 0.2, "burst": 400},
        {"share": 0.8, "burst": 122},
        {"share": 0.93, "burst": 30},
        {"share": 0.5, "burst": 4000},
        {"share": 0.8, "burst": 80, "period_ns": 10 * MS},
        {"share": 0.7, "burst": 700, "period_ns": 100 * MS},
        {"share": 0.8, "burst": 8000, "period_ns": 1000 * MS},
        {"share": 0.5, "burst": 5000, "period_ns": 1000 * MS},
        {"share": 0.3, "burst": 3000, "period_ns": 1000 * MS},
        {"share": 0.05, "burst": 500, "period_ns": 1000 * MS},
        {"share": 0.05, "burst": 1500, "period_ns": 3000 * MS},
    ],
    ids=[
        "far slower",
        "a little slower",
        "barely slower",
        "a huge burst",
        "a coarse timer",
        "a CPU quota",
        "a limit for each second",
        "half as much each second",
        "a low limit for each second",
        "a very low limit for each second",
        "a limit for longer than a trial",
    ],
)
def test_a_limit_that_saves_up_in_a_pause_is_found(path):
    assert passes(**path) == 0


def test_a_slow_way_to_the_hosts_leaves_no_time_for_the_control():
    assert Control(1000 * MS, CYCLE_NS, HANDOVER_NS, 5, 1).fits
    assert not Control(1000 * MS, CYCLE_NS, 30 * MS, 5, 1).fits
