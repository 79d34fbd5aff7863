"""Single trials for the RDMA tests, with payloads verified."""

import socklab
from socklab.trial import Placement, run_trial


def case_of(**settings):
    usual = {"verify": True, "warmup": 0, "stall_timeout": "60s"}
    usual |= {} if "duration" in settings else {"count": 200}
    (case,) = socklab.Scenario(**usual | settings).cases()
    return case


def run(sender, receiver, backend=None, /, **settings):
    return run_trial(case_of(**settings), Placement([sender], [receiver], backend), 0)


def warnings(trial):
    return {warning["code"]: warning for warning in trial.row["warnings"]}


def outcome(trial):
    return trial.row["status"], trial.row["reason"]
