"""Single trials of socklab on this machine, pinned as the peers are."""

import atexit
import contextlib
import functools
import os
import random
import tomllib
from pathlib import Path

import socklab
from socklab.hosts import open_hosts
from socklab.scenario.inventory import HostEntry, Inventory
from socklab.trial import Member, Placement, run_trial, run_trials

SENDER_CPU, RECEIVER_CPU = sorted(os.sched_getaffinity(0))[-2:]
DURATION_S = 0.2
WARMUP_S = 0.05

_open = contextlib.ExitStack()
atexit.register(_open.close)  # undoing needs threads, which no longer run when Python collects what is left


@functools.cache
def local(**entry):
    inventory = Inventory(hosts={"local": HostEntry(ssh="local", **entry)})
    return _open.enter_context(open_hosts(["local"], inventory))["local"]


def _case(**settings):
    timing = {} if "count" in settings else {"duration": DURATION_S}
    settings = timing | {"warmup": WARMUP_S} | settings
    for role, cpu in (("sender", SENDER_CPU), ("receiver", RECEIVER_CPU)):
        if role == "sender" or "address" not in settings.get("server", {}):
            settings[role] = settings.get(role, {}) | {"cpus": [cpu]}
    (case,) = socklab.Scenario(**settings).cases()
    return case


def _measured(found):
    if found["status"] not in ("ok", "degraded"):
        raise RuntimeError(f"{found['case']} is {found['status']}: {found['reason']}")
    return found


def trial(host=None, **settings):
    host = host or local()
    found = run_trial(_case(**settings), Placement([host], [host]), 0)
    _measured(found.row)
    return found


def row(host=None, **settings):
    return trial(host, **settings).row


def _placement(where):
    sender, receiver = where if isinstance(where, tuple) else (where, where)
    return Placement([sender], [receiver])


def in_slices(contenders, rounds):
    """The rows of each contender, which is a host or a pair, and its settings. All of a round take turns."""
    rows, shuffler = {name: [] for name in contenders}, random.Random(1)
    for repetition in range(rounds):
        members = {
            name: Member(_case(**{"slice": "2ms"} | settings), _placement(host), repetition)
            for name, (host, settings) in shuffler.sample(list(contenders.items()), len(contenders))
        }
        known = dict.fromkeys(member.case.name for member in members.values())
        list(run_trials(list(members.values()), shuffler, known))
        for name, member in members.items():
            rows[name].append(_measured(member.result.build().row))
    return rows


def shipped(scenario, label):
    """The settings of one case of a scenario that comes with socklab."""
    written = tomllib.loads((Path(__file__).parents[2] / "scenarios" / f"{scenario}.toml").read_text())
    (case,) = (case for case in written["case"] if case.pop("label") == label)
    return {"workload": written["workload"]} | case


def p50_us(**settings):
    return lambda: row(**settings)["rtt_p50_ns"] / 1e3


def thousands_per_s(**settings):
    return lambda: row(**settings)["messages_per_s"] / 1e3


def gigabits_per_s(**settings):
    return lambda: row(**{"workload": "stream"} | settings)["goodput_bps"] / 1e9
