"""Output that is not ours, and text that looks like code, on the way through real sshd processes."""

import csv
import io
import queue

import pytest
from click.testing import CliRunner

import socklab
from lab import tool
from socklab.cli import cli
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.agent import channel
from socklab.hosts.agent.channel import next_frame

BRIEF = {"count": 20, "warmup": 0, "repetitions": 1}
LABELS = ["<script>", "=1+1", "$x_$", "[red]", "../x", "$(touch made)"]


def test_banners_of_a_login_shell(bare_lab):
    banners = {
        "a": r"""{"type": "hello"}\n\0socklab-agent\377\376""",
        "b": r"\303\050 Welcome, and no newline",
    }
    for name, banner in banners.items():
        host = bare_lab.add_host(name, shell=tool("bash"), client="paramiko" if name == "a" else "system")
        (host.home / ".bashrc").write_text(f"printf '{banner}'; printf '{banner}' >&2; : >>~/printed\n")
    trials = socklab.run(**BRIEF, **bare_lab.placement).trials
    assert trials[["status", "received", "sender_launcher"]].values.tolist() == [["ok", 20, "module"]]
    assert all((host.home / "printed").exists() for host in bare_lab.hosts.values())


def test_ten_megabytes_on_stderr_beside_fifty_of_samples(ssh_lab, monkeypatch):
    # The agent starts only after the first half, and its channel ends only after the second.
    noise = "yes chatter | head -c 5242880 >&2"
    ssh_lab.configure(
        "a", prefix=["sh", "-c", f'{noise}; {noise} & "$@"; wait; echo last words >&2; exit 3', "sh"]
    )
    blobs, read_frames = [], channel.read_frames

    def measuring(read):
        for frame in read_frames(read):
            blobs.append(len(frame.blob))
            yield frame

    monkeypatch.setattr(channel, "read_frames", measuring)
    run = socklab.run(
        workload="rpc",
        transport="shm",
        depth=256,
        count=1_000_000,
        max_samples=1_000_000,
        warmup=0,
        repetitions=2,  # the most samples that one trial may keep come to 40 MB
        stall_timeout="60s",
        **ssh_lab.placement | {"sender": "a", "receiver": "a"},
    )
    assert run.trials[["status", "received"]].values.tolist() == [["ok", 1_000_000]] * 2
    assert sum(blobs) > 50e6
    with open_hosts(["a"], ssh_lab.inventory) as hosts:
        inbox = queue.SimpleQueue()
        last = hosts["a"].start_agent("sender", inbox)
        next_frame(inbox, last, "hello")
        last.end_input()
        with pytest.raises(HostError, match=r"status 3.*chatter last words$") as caught:
            next_frame(inbox, last, "nothing")
    assert len(str(caught.value)) < 4096


def test_a_budget_on_a_metric_without_samples_fails(ssh_lab):
    scenario = ssh_lab.folder / "s.toml"
    scenario.write_text('count = 50\nwarmup = 0\nrepetitions = 1\n[budget]\nrtt_p999 = "< 1h"\n')
    result = CliRunner().invoke(cli, ["run", str(scenario), *ssh_lab.options, "--json"])
    assert '"status": "ok"' in result.stdout.replace('":"', '": "')
    assert result.exit_code == 1
    assert "rtt_p999" in result.stderr


def test_labels_stay_text(ssh_lab, monkeypatch):
    monkeypatch.chdir(ssh_lab.folder)
    cases = "".join(f'[[case]]\nlabel = "{label}"\nsize = {64 + n}\n' for n, label in enumerate(LABELS))
    scenario = ssh_lab.folder / "s.toml"
    scenario.write_text(f'name = "../$(touch made)"\ncount = 20\nwarmup = 0\nrepetitions = 1\n{cases}')

    def output(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    table = output("run", scenario, *ssh_lab.options)
    (folder,) = ssh_lab.out.iterdir()
    output("plot", folder, "--kind", "cdf", "-o", "plot.svg")
    output("report", folder, "-o", "report.html")
    cells = [row["case"] for row in csv.DictReader(io.StringIO(output("show", folder, "--format", "csv")))]
    assert all(label in table for label in LABELS)
    assert "$x_$" in (ssh_lab.folder / "plot.svg").read_text()
    assert "&lt;script&gt;" in (ssh_lab.folder / "report.html").read_text()
    assert sorted(cell.removeprefix("'") for cell in cells) == sorted(LABELS)
    assert "=1+1" not in cells
    assert not [*ssh_lab.folder.rglob("made"), *ssh_lab.folder.rglob("x*")]
