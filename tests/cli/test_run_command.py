import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import socklab
from lab import SOCKLAB, wait_until
from socklab.cli import cli
from socklab.scenario.loading import shipped
from socklab.store import StoredRun

SHORT = "count = 200\nwarmup = 0\nrepetitions = 2\n"
PARTLY_UNSUPPORTED = SHORT + 'transport = "udp"\ntimeout = "60s"\n[sweep]\nfast_path = [false, true]'


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder with `scenario` as mine.toml."""
    monkeypatch.chdir(tmp_path)

    def invoke(*words, scenario=SHORT):
        Path("mine.toml").write_text(scenario)
        return CliRunner().invoke(cli, words, catch_exceptions=False)

    return invoke


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


def test_a_workload_that_is_set_needs_no_scenario(command):
    done = command("run", "--set", "workload=stream", "--dry-run")
    assert (done.exit_code, "stream" in done.stdout) == (0, True)


def test_run_prints_the_table_and_names_its_folder_and_plots(command):
    done = command("run", "mine.toml", "--set", "sweep.wait=[block, epoll]", "--set", "plots=cdf")
    (plot,) = Path("results").glob("*-mine/*.png")
    assert done.exit_code == 0
    assert "wait=epoll" in done.stdout and "p99" in done.stdout
    assert done.stdout.endswith(f"Run:  {plot.parent}\nPlot: {plot}\n")
    assert "trial 1 of 4" in done.stderr and "\x1b" not in done.output


@pytest.mark.parametrize(
    ("scenario", "words", "status", "told"),
    [
        (SHORT + '[budget]\nrtt_p50 = "< 10s"', [], 0, ""),
        (SHORT + 'work = "200us"\n[budget]\nrtt_p50 = "< 100us"', [], 1, "breaks the budget < 100us"),
        (SHORT + '[budget]\nrtt_p999 = "< 10s"', [], 1, "no figure"),
        (PARTLY_UNSUPPORTED, [], 0, ""),
        (PARTLY_UNSUPPORTED, ["--strict"], 1, "1 of 3 trials"),
        (PARTLY_UNSUPPORTED, ["--set", "fast_path=true"], 1, "no case could run"),
    ],
    ids=["budget met", "budget broken", "too few samples", "unsupported", "strict", "nothing ran"],
)
def test_the_exit_status_follows_the_trials_and_the_budgets(command, scenario, words, status, told):
    done = command("run", "mine.toml", "--json", *words, scenario=scenario)
    document = strict_json(done.stdout)
    assert (done.exit_code, document["format"]) == (status, 1)
    assert document["trials"] == StoredRun.open(document["run"]).rows
    assert told in done.stderr


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "no scenario given"),
        (["absent.toml"], "absent.toml"),
        (["mine.toml", "--set", "size"], "--set size=256"),
        (["mine.toml", "--set", "size=64K"], "mine.toml (with size set): size: '64K' is ambiguous"),
        (["mine.toml", "--tag", "oops"], "--tag"),
        (["mine.toml", "--hosts", "absent.toml"], "absent.toml"),
        (["mine.toml", "--receiver", "local", "--receiver", "local"], "multicast"),
        (["mine.toml", "--out", "mine.toml"], "not a folder"),
        (["mine.toml", "--sendr", "local"], "--sender"),
        (["--resume", "absent"], "absent"),
    ],
)
def test_bad_input_exits_2_with_its_cause_and_still_prints_json(command, words, told):
    done = command("run", "--json", *words)
    document = strict_json(done.stdout)
    assert (done.exit_code, document["run"], document["trials"]) == (2, None, [])
    assert told in document["error"] and told in done.stderr
    assert not Path("results").exists()


def test_a_dry_run_lists_the_cases_and_reaches_no_host(command, monkeypatch):
    monkeypatch.setattr("socklab.runner.execute.open_hosts", None)
    done = command("run", "tcp-vs-udp", "--dry-run", "--receiver", "far.invalid", "--set", "repetitions=50")
    assert done.exit_code == 0
    assert done.stdout.startswith("tcp-vs-udp: 2 cases, 100 trials to run, about 2:00\n")
    assert "transport=udp  (baseline)" in done.stdout
    cases = strict_json(command("run", "tcp-vs-udp", "--dry-run", "--json").stdout)["cases"]
    assert [(case["transport"], case["size"]) for case in cases] == [("udp", 128), ("tcp", 128)]
    assert not Path("results").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_a_run_cleanly_with_its_finished_trials(tmp_path, number):
    (tmp_path / "mine.toml").write_text(
        'warmup = 0\n[[case]]\nlabel = "quick"\ncount = 10\nrepetitions = 1\n'
        '[[case]]\nlabel = "endless"\ncount = 20\nwork = "5ms"\nrepetitions = 1000'
    )
    with subprocess.Popen(
        [*SOCKLAB, "run", "mine.toml", "--json"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(
                lambda: any(StoredRun.open(m.parent).rows for m in tmp_path.glob("results/*/manifest.json"))
            )
        finally:
            process.send_signal(number)
        out, err = process.communicate()
    document = strict_json(out)
    assert (process.returncode, document["error"]) == (130, "interrupted")
    assert {row["status"] for row in document["trials"]} == {"ok"}
    assert "--resume" in err and "Traceback" not in err


def test_show_prints_json_on_failure_too(command):
    done = command("show", "gone", "--format", "json")
    assert done.exit_code == 2
    assert "gone" in strict_json(done.stdout)["error"]


def test_a_plot_that_was_asked_for_and_cannot_be_drawn_is_named(command):
    done = command("run", "mine.toml", "--set", "plots=[cdf, stages]")
    assert "cdf.png" in done.stdout
    assert "No stages plot" in done.stderr and "No cdf plot" not in done.stderr


def test_a_key_cannot_be_both_set_and_swept(command):
    done = command("run", "mine.toml", "--set", "size=64", "--set", "sweep.size=[128, 256]")
    assert done.exit_code == 2
    assert "size is both set and swept" in done.stderr


def test_list_describes_every_shipped_scenario(command):
    lines = command("list").stdout.splitlines()
    assert [line.split(maxsplit=1)[0] for line in lines if line[0] != " " and line.split()[1:]] == list(
        shipped()
    )
    assert max(map(len, lines)) <= 100


def test_version(command):
    assert command("--version").stdout == f"socklab {socklab.__version__}\n"


def test_help_names_every_command_and_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "socklab", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pandas", "pyarrow", "pydantic", "rich", "matplotlib", "paramiko", "jinja2"}
    listed = [line.split()[0] for line in done.stdout.partition("Commands:\n")[2].splitlines()]
    assert " ".join(listed) == "run list show plot compare explain bisect report import nightly doctor"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("socklab do", "doctor"),
        ("socklab run quick", "quickstart"),
        ("socklab run x --set transp", "transport="),
    ],
)
def test_the_shell_completes_commands_scenarios_and_keys(typed, offered):
    env = {"_SOCKLAB_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert CliRunner().invoke(cli, [], env=os.environ | env).stdout == f"plain,{offered}\n"
