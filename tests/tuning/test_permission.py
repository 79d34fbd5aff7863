"""A scenario from a stranger stays harmless without --allow."""

import json

import pytest
from click.testing import CliRunner

import socklab
from socklab.cli import cli
from socklab.runner.permission import actions
from socklab.settings import kinds
from socklab.settings.declaration import setting

FLOOD = {"workload": "flood", "transport": "udp"}
QUICK = 'count = 10\nwarmup = 0\nrepetitions = 1\nstall_timeout = "30s"\n'


@pytest.fixture
def marking(tmp_path):
    """A scenario whose setup makes the file `mark`."""
    (tmp_path / "s.toml").write_text(f'{QUICK}setup = "touch {tmp_path}/mark"\n')
    return tmp_path / "s.toml"


def command(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("settings", "needed"),
    [
        ({"vars": {"x": 1}, "preload": "/lib/{x}.so"}, ["commands"]),
        ({"receiver": {"preload": "x.so"}}, ["commands"]),
        ({"background": {"workload": "stream", "sender": {"preload": "x.so"}}}, ["commands"]),
        ({"workload": "tiered", "backend": {"preload": "x.so"}}, ["commands"]),
        ({"transport": "rsocket", "rdma_library": "x.so"}, ["commands"]),
        ({"transport": "rsocket"}, []),
        ({"tool": "iperf3", "workload": "stream"}, []),
        ({"background": FLOOD | {"multicast": "224.0.0.1"}}, ["commands"]),
        *(
            (FLOOD | {"multicast": group}, ["commands"])
            for group in ("224.0.0.1", "224.0.1.129", "239.255.255.250", "ff02::1", "ff05::c")
        ),
        *((FLOOD | {"multicast": group}, []) for group in (True, "239.1.2.3", "ff15::77")),
        (FLOOD | {"multicast": "239.255.0.1", "port": 7400}, ["commands"]),
        (FLOOD | {"multicast": True, "port": 7400}, []),
        (FLOOD | {"multicast": "224.0.0.1", "link": True}, []),
        ({"mtu": 1400}, ["settings"]),
        ({"receiver": {"offload": {"gro": False}}}, ["settings"]),
        ({"env": {"A": 1}}, ["commands"]),
        ({"teardown": "true", "qdisc": "fq"}, ["settings", "commands"]),
        ({"sysctl": {"kernel.core_pattern": "|/bin/true"}}, ["settings", "commands"]),
        ({"link": True, "mtu": 1400, "qdisc": "fq", "sysctl": {"net.ipv4.tcp_sack": 0}}, []),
        ({"link": True, "sysctl": {"vm.swappiness": 1}}, ["settings"]),
        ({"link": True, "sysctl": {"net.netfilter.nf_conntrack_max": 1}}, ["settings"]),
        ({"link": True, "sysctl": {"net.netfilter.nf_hooks_lwtunnel": 1}}, ["settings"]),
        ({"link": True, "sysctl": {"net.ipv4.neigh.default.gc_thresh3": 1}}, ["settings"]),
        ({"link": True, "sysctl": {"net.ipv4.tcp_of_a_later_kernel": 1}}, ["settings"]),
        ({"link": True, "sysctl": {"net.ipv4.conf.{interface}.rp_filter": 1}}, []),
        ({"link": True, "setup": "true"}, ["commands"]),
        ({"mtu": 1400, "sweep": {"link": [True, False]}}, ["settings"]),
    ],
)
def test_what_needs_which_permission(settings, needed):
    assert list(actions(socklab.Scenario(**settings).cases())) == needed


def test_a_key_cannot_be_declared_without_its_needs():
    with pytest.raises(TypeError, match="needs"):
        setting("A library", kinds.text(100))


def test_without_it_the_command_lists_what_it_would_do_and_does_nothing(marking, tmp_path):
    words = ("run", marking, "--out", tmp_path / "out", "--set", "env.Name=a\x1b[2Kb")
    refused, dry = command(*words, "--allow", "settings"), command(*words, "--dry-run")
    assert (refused.exit_code, dry.exit_code) == (2, 0)
    for line in (f"sender: run as setup: touch {tmp_path}/mark", "receiver: set env.Name = a\\x1b[2Kb"):
        assert line in refused.stderr and line in dry.stdout
    assert list(json.loads(command(*words, "--dry-run", "--json").stdout)["needs"]) == ["commands"]
    assert list(tmp_path.iterdir()) == [marking]
    assert command(*words, "--allow", "everything").exit_code == 2
    assert command(*words, "--allow", "Commands,settings", "--json").exit_code == 0
    assert (tmp_path / "mark").exists()


def test_a_stored_run_does_not_carry_it(marking, tmp_path):
    folder = socklab.run(marking, allow="commands", out=tmp_path / "out", progress=False).folder
    manifest = json.loads((folder / "manifest.json").read_text())
    assert "--allow" not in manifest["command"]
    manifest |= {"state": "interrupted", "allow": ["commands"]}
    manifest["scenario"]["repetitions"] = 2
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "mark").unlink()
    with pytest.raises(socklab.InputError, match="needs your permission"):
        socklab.run(resume=folder)
    assert not (tmp_path / "mark").exists()
    assert len(socklab.run(resume=folder, allow=["commands"], progress=False).trials) == 2
    assert (tmp_path / "mark").exists()


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ('scenarios = ["s.toml"]', False),
        ('allow = ["commands"]\nscenarios = ["s.toml"]', True),
        ('[[run]]\nscenario = "s.toml"\nallow = "commands"', True),
        ('allow = ["commands"]\n[[run]]\nscenario = "s.toml"\nallow = []', False),
    ],
)
def test_in_a_nightly_file(text, runs, marking, tmp_path):
    (tmp_path / "nightly.toml").write_text(text)
    assert (command("nightly", tmp_path / "nightly.toml").exit_code == 0) == runs
    assert (tmp_path / "mark").exists() == runs


def test_in_pytest(marking, tmp_path, pytester):
    pytester.makepyfile(f"def test_it(socklab_run):\n    socklab_run({str(marking)!r})")
    pytester.runpytest_subprocess().assert_outcomes(failed=1)
    assert not (tmp_path / "mark").exists()
    pytester.runpytest_subprocess("--socklab-allow=commands").assert_outcomes(passed=1)
    assert (tmp_path / "mark").exists()
