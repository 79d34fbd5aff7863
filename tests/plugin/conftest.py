import pytest
import scipy.special  # noqa: F401 (pytester unloads what an inner run imports, and numpy cannot load twice)

import socklab.pytest_plugin.measuring  # noqa: F401
from lab.replacing import replace_trials
from socklab.builder import ResultBuilder
from socklab.results.trial import Trial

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
            row = case.columns() | {"repetition": repetition}
            result = ResultBuilder(row)
            result.add_figures(Trial(figures(row)))
            return result

        replace_trials(monkeypatch, run_trial)

    return script
