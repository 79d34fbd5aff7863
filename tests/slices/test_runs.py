"""Whole runs whose cases take turns: the setting, batches, faults and resuming."""

import itertools
import os
import signal
import time

import pytest

import socklab
from lab import servers
from lab.taps import Tap, counts, went_well
from socklab.drivers.agent import AgentDriver
from socklab.runner.batches import batches
from socklab.runner.schedule import one_round
from socklab.runner.trial_log import TrialLog
from socklab.slices import policy
from socklab.slices.policy import MOST_CASES
from socklab.store import StoredRun
from socklab.trial import Placement

SHORT = {
    "count": 200,
    "work": "50us",
    "warmup": "5ms",
    "slice": "2ms",
    "stall_timeout": "30s",
    "progress": False,
}


def case_of(**settings):
    return socklab.Scenario(**settings).cases()[0]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [("auto", "auto"), (" Auto", "auto"), (True, "auto"), (False, "off"), ("off", "off"), ("5 ms", "5ms")],
)
def test_the_setting_is_stored_and_never_shapes_the_id(typed, stored):
    assert case_of(slice=typed).columns()["slice"] == stored
    assert case_of(slice=typed).id == case_of().id


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"slice": "100us"}, "outside the limits"),
        ({"slice": 5}, "unit"),
        ({"slice": "often"}, 'use "auto", false or a time'),
        ({"slice": "2ms", "workload": "stream", "direction": "both"}, "runs forward"),
        ({"slice": "2ms", "workload": "stream", "cork": True}, "hold back the end"),
        ({"slice": "2ms", "workload": "stream", "skip_copy": True}, "cannot see where a slice begins"),
        ({"slice": "2ms", "workload": "flood", "rate": 1000}, "would hide a slight overload"),
        ({"slice": "2ms", "background": {"workload": "stream"}}, "a background load"),
        ({"slice": "2ms", "engine": "uring", "sqpoll": True}, "SQPOLL"),
        ({"slice": "2ms", "workload": "paced", "rate": 100, "threads": 2}, "several sender threads"),
        (
            {"slice": "2ms", "workload": "rpc", "threads": 2, "wait": "hybrid", "spin_time": "5ms"},
            "poll for so long",
        ),
    ],
)
def test_a_slice_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(socklab.InputError, match=cause):
        case_of(**settings)


def test_a_slice_as_long_as_the_trial_suits_any_workload():
    assert not policy.may_be_sliced(case_of(workload="stream", direction="both", slice="1s"))


def batches_of(placement, **settings):
    cases = socklab.Scenario(**settings).cases()
    baselines = {case.name: case for case in cases if case.is_baseline}
    return batches(one_round(cases, 1, 0, TrialLog(keep_rows=False)), baselines, lambda case: placement)


@pytest.mark.parametrize(
    "settings",
    [
        {"slice": False},
        {"warmup": 0},
        {"port": 5001},
        {"workload": "stream", "nodelay": False},
        {"workload": "flood", "rate": 1000},
        {"engine": "uring", "sqpoll": True},
        {"server": {"protocol": "echo", "address": "127.0.0.1:7"}},
        {"proxy": {"address": "127.0.0.1:7"}, "server": {"protocol": "echo", "address": "127.0.0.1:8"}},
        {"preload": "libfast.so"},
    ],
    ids=str,
)
def test_auto_leaves_these_unbroken(settings, local):
    found = batches_of(Placement([local], [local]), sweep={"size": [64, 128]}, **settings)
    assert [batch.sliced for batch in found] == [False, False]


def test_each_batch_is_bounded_and_has_its_baseline(local):
    sweep = {"transport": ["tcp", "udp"], "size": list(range(64, 84))}
    found = batches_of(Placement([local], [local]), sweep=sweep, baseline={"size": 64})
    assert len(found) == 6
    assert [due.columns["order"] for batch in found for due in batch.trials] == list(range(40))
    for batch in found:
        assert len(batch.cases) <= MOST_CASES
        assert {case.baseline for case in batch.cases} == {
            case.name for case in batch.cases if case.is_baseline
        }


@pytest.fixture
def turns(monkeypatch):
    """Each turn that a sender is given, as its message size. `turns.hook(endpoint)` is called before it."""

    class Turns(list):
        def hook(self, endpoint):
            pass

    given, give_turn = Turns(), AgentDriver.give_turn

    def note(driver, turn):
        if driver.endpoint.role == "sender" and turn.slice_ns:
            given.append(driver.endpoint.settings.size)
            given.hook(driver.endpoint)
        give_turn(driver, turn)

    monkeypatch.setattr(AgentDriver, "give_turn", note)
    return given


def test_the_cases_of_a_round_take_turns_in_changing_order(tmp_path, turns):
    run = socklab.run(sweep={"size": [64, 65, 66]}, repetitions=1, out=tmp_path, **SHORT | {"count": 2000})
    assert run.trials["received"].tolist() == [2000] * 3
    assert sorted(turns) == sorted(run.trials["size"].repeat(run.trials["slices"]))
    assert len(set(itertools.pairwise(turns))) >= 6


def test_many_cases_run_in_bounded_processes(ssh_lab, turns):
    alive = []
    turns.hook = lambda endpoint: alive.append(len(ssh_lab.a.agents("sender")))
    run = socklab.run(sweep={"size": list(range(64, 74))}, repetitions=2, **SHORT, **ssh_lab.placement)
    rows = StoredRun.open(run.folder).rows
    assert all(went_well(row, "slice_too_short") for row in rows)
    assert [row["received"] for row in rows] == [200] * 20
    assert 1 < max(alive) <= MOST_CASES
    assert not ssh_lab.a.agents("sender")


def test_cases_beyond_the_first_batch_take_turns_with_their_baseline_again(tmp_path, turns, monkeypatch):
    # With no control to fail and with long slices, a busy machine cannot degrade the baseline.
    monkeypatch.setattr(policy, "known_shaper", lambda *_: False)
    sizes = list(range(64, 64 + MOST_CASES + 2))
    run = socklab.run(sweep={"size": sizes}, repetitions=1, out=tmp_path, **SHORT | {"slice": "20s"})
    rows = StoredRun.open(run.folder).rows
    first, later = rows[:MOST_CASES], rows[MOST_CASES:]
    assert 64 in [row["size"] for row in first] and not any(row.get("baseline_figures") for row in first)
    assert [row["baseline_figures"]["bytes_received"] for row in later] == [200 * 64] * 2
    assert set(turns[sum(row["slices"] for row in first) :]) == {64, *(row["size"] for row in later)}


def test_an_agent_that_dies_between_its_turns_fails_only_its_own_trial(in_turns, local):
    victims = []

    def kill(tap, role, head):
        if (role, head["type"]) == ("receiver", "hello"):
            victims.append(head["pid"])
        if head["type"] == "paused" and head["measured_ns"] and len(victims) == 2:
            os.kill(victims.pop(0), signal.SIGKILL)

    failed, spared = in_turns({}, {}, on=Tap(local, kill), work="50us", count=1000)
    assert failed.row["status"] == "failed" and "receiver on local" in failed.row["reason"]
    assert went_well(spared.row, "slice_too_short") and spared.row["received"] == 1000


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_an_agent_that_freezes_in_a_turn_fails_the_trial_and_is_named(role, in_turns, local):
    def freeze(tap, its_role, head):
        if head["type"] == "paused" and head["measured_ns"]:
            os.kill(tap.pids[role], signal.SIGSTOP)

    (done,) = in_turns(on=Tap(local, freeze), work="50us", count=1000, stall_timeout="2s")
    assert done.row["status"] == "failed" and f"{role} on local: the agent" in done.row["reason"]


def test_agents_outlive_their_hard_deadline_while_another_trial_runs_unbroken(in_turns):
    began = time.monotonic()
    waiting, _ = in_turns(
        {"duration": "50ms", "stall_timeout": "1500ms"}, {"duration": "7s", "slice": "7s", "work": "1ms"}
    )
    assert time.monotonic() - began > 7
    assert went_well(waiting.row, "slice_too_short"), waiting.row["reason"]


def test_ctrl_c_keeps_the_finished_rounds_and_resuming_adds_the_rest(ssh_lab, turns):
    def interrupt(endpoint):
        if any(StoredRun.open(folder).rows for folder in ssh_lab.out.iterdir()):
            raise KeyboardInterrupt

    turns.hook = interrupt
    with pytest.raises(KeyboardInterrupt):
        socklab.run(sweep={"size": [64, 65]}, repetitions=2, **SHORT, **ssh_lab.placement)
    assert not ssh_lab.a.agents("sender") and not ssh_lab.b.agents("receiver")
    (folder,) = ssh_lab.out.iterdir()
    assert [row["repetition"] for row in StoredRun.open(folder).rows] == [0, 0]
    turns.hook = lambda endpoint: None
    rows = StoredRun.open(socklab.run(resume=folder).folder).rows
    assert [counts(row, "repetition", "received") for row in rows] == [(0, 200)] * 2 + [(1, 200)] * 2


def test_a_dropped_connection_repeats_every_trial_that_it_disturbed(lab, turns):
    turns.hook = lambda endpoint: lab.b.drop_connections() if len(turns) == 2 else None
    stored = StoredRun.open(
        socklab.run(
            sweep={"size": [64, 65]}, repetitions=1, **SHORT | {"count": 2000}, **lab.placement
        ).folder
    )
    assert [counts(row, "received", "retries") for row in stored.rows] == [(2000, 1)] * 2
    assert [retry["reconnected"] for retry in stored.manifest["retries"]] == [True]


def test_several_senders_cannot_be_sliced(in_turns, local):
    (done,) = in_turns(on=Placement([local, local], [local]))
    assert done.row["status"] == "unsupported" and "several senders" in done.row["reason"]


def test_a_rate_limit_is_not_outrun_beside_a_case_without_one(tmp_path, idle):
    """A busy machine may stay below the limit, and then rightly take turns. A stall saves up the burst."""
    commands = [servers.nginx(), servers.limited_nginx()]
    cases = [{"label": str(n), "server": {"protocol": "http", "command": c}} for n, c in enumerate(commands)]
    run = socklab.run(workload="rpc", case=cases, repetitions=1, allow=["commands"], out=tmp_path)
    limited = run.trials.set_index("case").loc["1"]
    assert limited["status"] == "ok"
    assert limited["received"] <= 2000 * limited["elapsed_ns"] / 1e9 + 400
    if idle:
        assert limited["slices"] == 1
        assert limited["messages_per_s"] <= 2000 + 200  # a slow warm-up may leave some of the burst


def test_each_trial_is_paired_with_the_cases_that_it_took_turns_with(tmp_path, monkeypatch):
    monkeypatch.setattr(policy, "known_shaper", lambda *_: False)
    monkeypatch.setattr(policy, "MOST_CASES", 2)
    noted = policy.Slicing.note_end

    def note_end(slicing, *told):
        noted(slicing, *told)
        slicing.medians_ns = {0: 1000.0 * slicing._group.settings.size}  # whatever the machine's pace

    monkeypatch.setattr(policy.Slicing, "note_end", note_end)
    sweep = {"size": [64, 128, 256]}
    run = socklab.run(sweep=sweep, repetitions=1, out=tmp_path, **SHORT | {"slice": "20s"})
    rows = {row["size"]: row for row in StoredRun.open(run.folder).rows}
    ratios = {
        size: {case: pair["ratio"] for case, pair in row["slice_pairs"].items()} for size, row in rows.items()
    }
    (beside,) = (size for size in (128, 256) if not rows[size].get("baseline_figures"))
    baseline = rows[64]["case"]
    assert ratios == {64: {rows[beside]["case"]: 64 / beside}, 128: {baseline: 2}, 256: {baseline: 4}}
