"""A trial knows its roles only through `Driver`, so scripted drivers can play them."""

from types import SimpleNamespace

import pytest

import socklab
from socklab.drivers import Driver, events
from socklab.results.findings import failed
from socklab.trial import Placement, dispatch, state_machine
from socklab.trial.placement import assign_roles


@pytest.fixture
def play(monkeypatch):
    """Runs a trial whose drivers answer at once. Its sender ends as soon as it starts, with `failure`."""

    def run(failure=None, **settings):
        calls, findings = [], []

        class Scripted(Driver):
            def note(self, call, *answers):
                calls.append(f"{call} {self.endpoint.role}")
                self.tell(*answers)

            def prepare(self, settings, server):
                listening = events.Listening({"at": self.endpoint.role})
                call = f"connect to {server.listening['at']} from" if server else "listen at"
                self.note(call, listening, events.Reached("accepted"), events.Ready({}))

            def start(self):
                finished = [events.Finished(None, failure)] if self.endpoint.role == "sender" else []
                self.note("start", events.Reached("started"), *finished)

            def stop(self):
                self.note("stop", events.Finished(None, None))

            def abort(self):
                self.note("abort", events.Finished(None, None))
                return True

            def close(self):
                self.note("close")

            def add_figures(self, builder, groups):
                pass

        monkeypatch.setattr(state_machine, "driver_for", Scripted)
        host = SimpleNamespace(name="a", kernel_id="a", cpus=[0], facts={})
        (case,) = socklab.Scenario(**settings).cases()
        machine = state_machine.StateMachine(case, assign_roles(case, Placement([host], [host])))
        machine.begin(None)
        machine.hand_in(SimpleNamespace(add=lambda *found: findings.extend(found)))
        assert machine.closed and findings == ([failure] if failure else [])
        return calls

    return run


@pytest.mark.parametrize(("failure", "end"), [(None, "stop"), (failed("agent_failed", "it broke"), "abort")])
def test_the_steps_of_a_trial_with_three_tiers(play, failure, end):
    assert play(failure, workload="tiered") == [
        *("listen at backend", "connect to backend from receiver", "connect to receiver from sender"),
        *("start receiver", "start backend", "start sender"),
        *(f"{end} receiver", f"{end} backend", "close sender", "close receiver", "close backend"),
    ]


def test_a_short_stall_timeout_gives_up_no_agent_on_a_machine_that_stood_still(monkeypatch):
    class Silent:
        endpoint, has_heartbeat = "sender", True

    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(dispatch, "time", clock)
    waiting = dispatch.Dispatcher(0.5, lambda driver, event: None)
    waiting.watch([Silent()])
    clock.monotonic = lambda: 2.5
    assert not waiting.await_that(lambda: False, limit=0)
    clock.monotonic = lambda: 3
    with pytest.raises(dispatch.Halt):
        waiting.await_that(lambda: False, limit=0)
    assert [each.cause for each in waiting.failures] == ["sender: the agent was silent for 3 s"]


def test_a_proxy_is_one_more_tier_and_is_stopped_before_its_server(play):
    assert play(proxy={"command": "relay {port}"}) == [
        *("listen at receiver", "connect to receiver from proxy", "connect to proxy from sender"),
        *("start receiver", "start proxy", "start sender"),
        *("stop proxy", "stop receiver", "close sender", "close proxy", "close receiver"),
    ]
