"""What resuming runs again. The trials are real, and the loss of the host is scripted."""

import json

import pytest

import socklab
from lab.replacing import real_trial, replace_trials
from socklab.hosts import Host
from socklab.results.findings import failed
from socklab.store import RunWriter

SCENARIO = {"count": 20, "warmup": 0, "repetitions": 2, "reconnect_timeout": "1ms", "progress": False}


def broken_off(out, monkeypatch, *, host_lost):
    """A run whose last trial failed."""

    def run_trial(case, placement, repetition):
        trial = real_trial(case, placement, repetition)
        if repetition == 1:
            trial.add(failed("agent_ended", "it went away"))
        return trial

    def refuse(*_):
        raise socklab.HostError("no route")

    with monkeypatch.context() as patch:
        replace_trials(patch, run_trial)
        patch.setattr(RunWriter, "finish", lambda self, state: self.close())  # as a kill would leave it
        if host_lost:
            patch.setattr(Host, "alive", lambda self: False)
            patch.setattr(Host, "reconnect", refuse)
            with pytest.raises(socklab.HostError):
                socklab.run(out=out, **SCENARIO)
        else:
            socklab.run(out=out, **SCENARIO)
    (folder,) = out.iterdir()
    return folder


@pytest.mark.parametrize(("host_lost", "last"), [(True, "ok"), (False, "failed")])
def test_only_a_trial_that_was_lost_with_its_host_is_run_again(tmp_path, monkeypatch, host_lost, last):
    folder = broken_off(tmp_path, monkeypatch, host_lost=host_lost)
    assert socklab.load(folder).trials["status"].tolist() == ["ok", "failed"]
    run = socklab.run(resume=folder, progress=False)
    assert run.trials[["repetition", "status"]].values.tolist() == [[0, "ok"], [1, last]]
    assert run.roles["trial"].tolist() == [0, 0, 1, 1]


def test_a_run_that_another_version_resumed_says_so(tmp_path, monkeypatch):
    path = broken_off(tmp_path, monkeypatch, host_lost=True) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"socklab": "0.0.1"}))
    text = " ".join(str(socklab.run(resume=path.parent, progress=False)).split())
    assert f"trials from socklab 0.0.1 and {socklab.__version__}" in text
