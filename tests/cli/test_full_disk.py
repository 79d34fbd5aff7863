"""A full disk is named as one, whatever was being written, and is not bad input."""

import errno
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

import socklab
from known_runs import rounds, stored
from socklab.cli import cli
from socklab.report import saving

BRIEF = 'count = 20\nwarmup = 0\nrepetitions = 2\n[budget]\nrtt_p50 = "< 1ns"'


@pytest.fixture
def no_room_for_reports(monkeypatch):
    def replacing(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(saving, "replacing", replacing)


def names_the_disk(status, text):
    assert "Choose another" not in text and "Traceback" not in text
    return status == 1 and "the disk mounted at /" in text and "is full" in text


def test_a_run_whose_plot_has_no_room_is_whole_and_is_still_judged(tmp_path, no_room_for_reports):
    (tmp_path / "s.toml").write_text(BRIEF)
    result = CliRunner().invoke(cli, ["run", str(tmp_path / "s.toml"), "--out", str(tmp_path / "out")])
    assert names_the_disk(result.exit_code, result.stderr)
    assert "stored whole" in result.stderr and "breaks the budget" in result.stderr
    (folder,) = (tmp_path / "out").iterdir()
    assert (socklab.load(folder).manifest["state"], len(socklab.load(folder).trials)) == ("finished", 2)


@pytest.mark.parametrize(("command", "file"), [("plot", "x.png"), ("report", "x.html"), ("report", "x.md")])
def test_a_plot_or_a_report(tmp_path, no_room_for_reports, command, file):
    run = stored(tmp_path, rounds("a", 1000))
    result = CliRunner().invoke(cli, [command, str(run.folder), "-o", str(tmp_path / file)])
    assert names_the_disk(result.exit_code, result.stderr)


def test_the_nightly_page(tmp_path, no_room_for_reports):
    (tmp_path / "s.toml").write_text(BRIEF)
    (tmp_path / "nightly.toml").write_text('scenarios = ["s.toml"]')
    result = CliRunner().invoke(cli, ["nightly", str(tmp_path / "nightly.toml")])
    assert names_the_disk(result.exit_code, result.stderr) and "The runs are kept" in result.stderr


def test_an_export_to_the_standard_output(tmp_path):
    argv = [
        sys.executable,
        "-m",
        "socklab",
        "show",
        stored(tmp_path, rounds("a", 1000)).folder,
        "--format=csv",
    ]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(argv, stdout=full, stderr=subprocess.PIPE, text=True)
    assert names_the_disk(done.returncode, done.stderr)
