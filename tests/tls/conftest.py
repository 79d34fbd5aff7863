import pytest

from lab.certificates import Issued


@pytest.fixture
def authority(tmp_path):
    return Issued(tmp_path, "authority")


@pytest.fixture
def issue(tmp_path, authority):
    return lambda title, issuer=authority, **details: Issued(tmp_path, title, issuer, **details)


@pytest.fixture
def measured(trial):
    """The row of a trial that must have had no fault."""

    def run(**settings):
        row = trial(**settings).row
        faults = [each for each in row["findings"] if each["severity"] in ("failed", "unsupported")]
        assert not faults, row["reason"]
        return row

    return run
