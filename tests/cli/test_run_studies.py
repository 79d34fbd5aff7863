"""`socklab run studies`, on two of the shipped studies, of which a Linux host supports one."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from click.testing import CliRunner

from socklab.cli import cli
from socklab.runner import studies
from socklab.scenario.loading import shipped


def run(*words):
    return CliRunner().invoke(cli, ["run", "studies", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def two_studies(monkeypatch):
    files = {name: shipped()[name] for name in ("quickstart", "tcp-vs-udp", "windows-loopback")}
    monkeypatch.setattr(studies, "shipped", lambda: files)


def test_the_supported_studies_run_and_share_one_report(tmp_path, two_studies):
    settings = ("count=50", "warmup=0", "repetitions=2")
    done = run("--out", tmp_path, "--json", *(f"--set={setting}" for setting in settings))
    assert done.exit_code == 0, done.output
    printed = json.loads(done.stdout)
    ((stored,), report) = printed["runs"], Path(printed["report"])
    assert [trial["received"] + trial["late"] for trial in stored["trials"]] == [50] * 4
    assert list(printed["skipped"]) == ["windows-loopback"]
    assert set(tmp_path.iterdir()) == {Path(stored["run"]), report}
    for words in ("UDP in round trip mean", "the study found 1.43× slower", "Not run: ", "iocp"):
        assert words in report.read_text()


def test_each_study_gets_the_hosts_that_it_needs():
    hosts = ("--sender", "a.invalid", "--receiver", "b.invalid", "--backend", "c.invalid")
    lines = run("--dry-run", *hosts).stdout.splitlines()
    placed = {line.split(":")[0]: after for line, after in pairwise(lines) if "trials to run" in line}
    assert len(placed) == 10
    assert placed["loopback-fast-path"] == "sender b.invalid; receiver b.invalid"
    assert placed["tcp-vs-udp"] == "sender a.invalid; receiver b.invalid"
    assert placed["tiers"] == "sender a.invalid; receiver b.invalid; backend c.invalid"


def test_resuming_names_one_run(tmp_path):
    done = run("--resume", tmp_path)
    assert (done.exit_code, "leave out `studies`" in done.stderr) == (2, True)
