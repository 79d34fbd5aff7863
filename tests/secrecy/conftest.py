import pytest
from click.testing import CliRunner

from lab.repositories import Repository
from socklab.cli import cli


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repo")


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs socklab in a folder of the test's own. `outputs` has all that it has printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        done = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
        run.outputs[f"output {len(run.outputs)} of {words[0]}"] = done.output
        return done

    run.outputs = {}
    return run
