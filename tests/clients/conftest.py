import pytest

import socklab
from socklab.store import StoredRun


@pytest.fixture
def run(tmp_path):
    """A run of a client whose metric is the JSON key `rate`, by default. Gives the rows, and the run."""

    def measure(command, metrics=None, **settings):
        client = {"command": command, "metrics": metrics or {"rate": {"better": "higher"}}}
        quick = {"repetitions": 1, "stall_timeout": "60s", "progress": False, "out": tmp_path / "out"}
        done = socklab.run(client=client, allow="commands", **quick | settings)
        return StoredRun.open(done.folder).rows, done

    return measure
