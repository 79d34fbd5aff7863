import pytest

import socklab
from socklab.store import StoredRun


@pytest.fixture
def run(tmp_path):
    """A whole run of one repetition. Gives its rows, and the run."""

    def measure(scenario=None, **settings):
        quick = {"repetitions": 1, "stall_timeout": "30s", "progress": False, "out": tmp_path / "out"}
        if not settings.keys() & {"duration", "count"}:
            quick |= {"count": 200, "warmup": 0}
        done = socklab.run(scenario, allow="commands", **quick | settings)
        return StoredRun.open(done.folder).rows, done

    return measure
