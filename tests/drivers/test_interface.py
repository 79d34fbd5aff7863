"""A trial knows its roles only through `Driver`, so scripted drivers can play them."""

from types import SimpleNamespace

import pytest

import socklab
from socklab.drivers import events
from socklab.results.findings import failed
from socklab.trial import Placement, coordinator
from socklab.trial.placement import assign_roles


class Scripted:
    """Answers each call at once. A sender finishes as soon as it has started, with `fault`."""

    def __init__(self, endpoint, messages, calls, fault):
        self.endpoint, self._messages, self._calls, self._fault = endpoint, messages, calls, fault

    def _answer(self, call, *answers):
        self._calls.append(f"{call} {self.endpoint.role}")
        for answer in answers:
            self._messages.put((self, answer))

    def prepare(self, hop, backend, **_):
        self.hop, self.backend = hop, backend
        listening = [events.Listening({"at": self.endpoint.role}), events.Reached("accepted")]
        self._answer("prepare", *([] if hop.peer else listening), events.Ready({}))

    def start(self):
        finished = [events.Finished(None, self._fault)] if self.endpoint.role == "sender" else []
        self._answer("start", events.Reached("started"), *finished)

    def stop(self, totals_sent, after_fault=False):
        self._answer("stop", events.Finished(None, None))

    def read(self, message):
        return message

    def release(self):
        pass

    def close(self):
        self._answer("close")


@pytest.mark.parametrize("fault", [None, failed("agent_failed", "the sender broke")])
def test_the_steps_of_a_trial_with_three_tiers(monkeypatch, fault):
    calls, drivers = [], {}

    def open_driver(endpoint, messages):
        return drivers.setdefault(endpoint.role, Scripted(endpoint, messages, calls, fault))

    monkeypatch.setattr(coordinator, "open_driver", open_driver)
    host = SimpleNamespace(name="a", kernel_id="a", cpus=[0], facts={})
    (case,) = socklab.Scenario(workload="tiered", transport="unix", backend={"size": 99}).cases()

    faults = coordinator.Coordinator(assign_roles(case, Placement([host], [host]))).run()

    assert faults == ([fault] if fault else [])
    assert calls == [
        *("prepare backend", "prepare receiver", "prepare sender"),
        *("start receiver", "start backend", "start sender"),
        *("stop receiver", "stop backend", "close sender", "close receiver", "close backend"),
    ]
    assert drivers["sender"].hop.peer == {"at": "receiver"}
    to_backend = drivers["receiver"].backend
    assert (to_backend.peer, to_backend.settings.size) == ({"at": "backend"}, 99)
