import pytest

import socklab
from lab.repositories import Repository
from socklab.store import StoredRun


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SOCKLAB_BUILD_CACHE", str(tmp_path / "the cache"))
    return tmp_path / "the cache"


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "my repo")


@pytest.fixture
def run(tmp_path, repo):
    """A run of a client that prints the built file `rate`, which so shows what was measured."""

    def measure(*revisions, command="cp source rate", client="cat {checkout}/rate", **settings):
        metrics = {"rate": {"better": "higher", "regex": r"(\d+)"}}
        done = socklab.run(
            build={"repo": repo.path, "command": command},
            client={"command": client, "metrics": metrics},
            sweep={"build.revision": list(revisions or ["HEAD"])},
            allow="commands",
            progress=False,
            out=tmp_path / "out",
            **{"repetitions": 1, "stall_timeout": "60s"} | settings,
        )
        return StoredRun.open(done.folder)

    return measure
