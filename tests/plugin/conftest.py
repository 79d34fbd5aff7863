import pytest
import scipy.special  # noqa: F401 (pytester unloads what an inner run imports, and numpy cannot load twice)

import socklab.pytest_plugin.measuring  # noqa: F401
from socklab.results.trial import Trial
from socklab.runner import batches
from socklab.scenario import Case

# An inner session needs none of these. The last one collects all garbage several times at each exit.
UNUSED_PLUGINS = ("timeout", "cacheprovider", "hypothesispytest", "unraisableexception")


@pytest.fixture
def inner(pytester):
    """Runs pytest inside pytest. Each keyword is a test, with the one line of its body."""

    def run(*options, **tests):
        if tests:
            bodies = (f"def test_{name}(socklab_run):\n    {line}\n" for name, line in tests.items())
            pytester.makepyfile(test_perf="\n".join(bodies))
        return pytester.runpytest_inprocess(*(f"-pno:{name}" for name in UNUSED_PLUGINS), "-rs", *options)

    return run


@pytest.fixture
def script_trials(monkeypatch):
    """Replaces measuring, so that a busy machine cannot change a verdict.

    It takes a function from a trial's settings and repetition to the other columns of its row.
    """

    def script(figures):
        def run_trial(case, placement, repetition):
            row = case.columns() | {"repetition": repetition, "status": "ok", "reason": None, "warnings": []}
            return Trial(row | figures(row))

        monkeypatch.setattr(batches, "run_trial", run_trial)
        monkeypatch.setattr(Case, "may_be_sliced", False)

    return script
