"""Which installed agent a host gets, and the remedy when there is none."""

import platform
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import socklab
from socklab.cli import cli
from socklab.errors import HostError
from socklab.hosts.agent import launchers
from socklab.scenario.inventory import HostEntry

AGENTS = {
    ("linux", "x86_64"): "linux-x86_64/socklab-agent",
    ("linux", "aarch64"): "linux-aarch64/socklab-agent",
    ("windows", "x86_64"): "windows-x86_64/socklab-agent.exe",
}


@pytest.fixture
def agents(monkeypatch, tmp_path):
    """The empty folder in which this installation now has its agents."""
    sources = [folder for folder in socklab.__path__ if not Path(folder, "agents").exists()]
    monkeypatch.setattr(socklab, "__path__", [*sources, str(tmp_path)])
    return tmp_path / "agents"


def argv_for(system, arch, **keys):
    shell = SimpleNamespace(platform=system, arch=arch, place=str)
    return launchers.install("standalone", HostEntry(ssh="lab", **keys), shell)


def test_a_host_gets_the_agent_for_its_system_and_cpu_unless_the_inventory_names_one(agents):
    for name in AGENTS.values():
        (agents / name).parent.mkdir(parents=True)
        (agents / name).touch()
    for (system, arch), name in AGENTS.items():
        assert argv_for(system, arch) == [str(agents / name)]
    assert argv_for("linux", "aarch64", agent=agents / "own") == [str(agents / "own")]


@pytest.mark.parametrize(
    ("system", "arch", "remedy"),
    [
        ("linux", "aarch64", r"`make wheels`.*, or build one \(make agent ARCH=aarch64\)"),
        ("windows", "x86_64", r"`make wheels`.*, or build one \(make agent-windows\)"),
        ("linux", "riscv64", r"no agent; build one \(make agent ARCH=riscv64\)"),
        ("linux", "x86_64", "install the static C and C"),
        ("darwin", "arm64", "the host runs macOS, and socklab has agents only for Linux and Windows"),
    ],
)
def test_a_host_without_an_agent_is_refused_with_the_remedy(agents, monkeypatch, system, arch, remedy):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    with pytest.raises(HostError, match=remedy):
        argv_for(system, arch)


@pytest.mark.parametrize("words", [["run", "--sender", "a.invalid", "--receiver", "b.invalid"], ["doctor"]])
def test_an_installation_without_agents_says_what_it_can_do(agents, monkeypatch, tmp_path, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socklab.hosts.Host.connect", lambda *_, **__: pytest.fail("a host was contacted"))
    (tmp_path / "s.toml").write_text("size = 64")
    done = CliRunner().invoke(cli, words + ["s.toml"] * (words[0] == "run"), catch_exceptions=False)
    assert done.exit_code == 1, done.stderr
    assert "can load, show, compare, plot and report" in done.stderr and "make wheels" in done.stderr
    assert not (tmp_path / "results").exists()
