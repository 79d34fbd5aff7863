"""The conformance suite of every other agent, under Wine. `rio` runs against the double of its functions."""

import pytest

from lab.taps import went_well
from socklab.trial import Placement, conformance, run_trial

pytestmark = pytest.mark.windows


def cases(engine):
    """Tests are collected before any agent runs, so the last test here compares this with the registry."""
    row = {"available": True, "waits": ["block", "spin", "hybrid"], "transports": ["tcp", "udp"]}
    up = {"available": True}
    return conformance.cases({engine: row | {"batches": engine != "socket"}, "tcp": up, "udp": up})


def each(*engines):
    found = [case for engine in engines for case in cases(engine)]
    return pytest.mark.parametrize("case", found, ids=lambda case: case.name.replace(" ", "-"))


def breaches(case, sender, receiver):
    return conformance.breaches(case, run_trial(case, Placement([sender], [receiver]), 0))


@each("socket", "iocp")
def test_under_wine(case, host):
    assert breaches(case, host("wine"), host("wine")) == []


@each("rio")
def test_against_the_double(case, host):
    assert breaches(case, host("double"), host("double")) == []


@pytest.mark.parametrize(("name", "engine"), [("wine", "socket"), ("wine", "iocp"), ("double", "rio")])
@pytest.mark.parametrize(("transport", "wait"), [("tcp", "spin"), ("tcp", "block"), ("udp", "hybrid")])
def test_in_slices(name, engine, transport, wait, host, in_turns):
    cell = {"workload": "rpc", "flows": 4, "engine": engine, "transport": transport, "wait": wait}
    cell |= {"timeout": "20s"} if transport == "udp" else {}
    threads = [{"receiver": {"threads": count}} for count in (1, 2)]
    for done in in_turns(*threads, on=host(name), **cell, count=2000, verify=True, slice="1ms"):
        assert went_well(done.row, "rate_missed", "slice_too_short"), done.row["reason"]
        assert done.row["received"] == done.roles[1]["answered"] == 2000
        assert done.row["slices"] > 1


@each("socket", "iocp")
def test_with_a_linux_peer_through_sshd(case, host):
    """Windows sends with one way of waiting and receives with the two others, so both see every workload."""
    settings = case.resolved("sender")
    role = "sender" if settings["wait"] == "hybrid" or case.workload == "connect" else "receiver"
    engines = {"engine": "socket", role: {"engine": settings["engine"]}}
    if case.workload == "tiered" and role == "receiver":
        engines["backend"] = {"engine": settings["engine"]}
    pair = [host("win"), host("linux")] if role == "sender" else [host("linux"), host("win")]
    # The two pass for separate machines, and would both be pinned to the first CPU.
    assert breaches(case.replace(cpus="none", **engines), *pair) == []


@pytest.mark.parametrize("name", ["wine", "double"])
def test_no_cell_of_the_registry_is_left_out(name, host):
    capabilities = {key: row for key, row in host(name).capabilities.items() if key != "fast_path"}
    engines = ["socket", "iocp"] + (["rio"] if name == "double" else [])

    def cells(found):
        return {
            (c.workload, *(c.resolved("sender")[k] for k in ("engine", "transport", "wait"))) for c in found
        }

    assert cells(conformance.cases(capabilities)) == cells(c for engine in engines for c in cases(engine))
