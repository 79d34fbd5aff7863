"""Without --allow, no scenario and no stored run gets a command run, by any way in."""

import json
import os
import re

import pytest

import socklab

CLIENT = "client = { command = 'touch @', metrics.rate.better = 'higher' }"
BUILD = "build = { repo = 'repo', command = 'touch @' }\nsender.preload = '{checkout}/a.so'"


@pytest.fixture
def ran(tmp_path):
    """The file that a command makes. It must not exist when the test ends."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        CLIENT,
        BUILD,
        "tls = true\nserver = { protocol = 'http', command = 'touch @ {tls_key}' }",
        "tls = true\nenv.LD_LIBRARY_PATH = '@'",
        "tls = true\nenv.OPENSSL_CONF = '@'",
        "pattern = 'pairs'\nsetup = 'touch @'",
        "pattern = 'pairs'\nreceiver.preload = '@'",
        f"[[case]]\nlabel = 'harmless'\n[[case]]\nlabel = 'not so'\n{CLIENT}",
    ],
)
def test_a_scenario_that_runs_or_loads_something_is_refused_before_a_host_is_reached(
    command, repo, ran, text
):
    repo.commit("first")
    folder = ran.parent
    (folder / "s.toml").write_text(text.replace("@", str(ran)))
    (folder / "h.toml").write_text("".join(f"[hosts.{each}]\nexec = 'touch {ran} {each}'\n" for each in "ab"))
    (folder / "n.toml").write_text("hosts = 'h.toml'\nsender = 'a'\nreceiver = 'b'\nscenarios = ['s.toml']")
    run = ("run", "s.toml", "--hosts", "h.toml", "--sender", "a", "--receiver", "b")
    for allowed in ((), ("--allow", "settings")):
        done = command(*run, *allowed)
        assert done.exit_code == 2 and "needs your permission" in done.output
    assert "With --allow commands" in command(*run, "--dry-run").output
    assert "needs your permission" in command("nightly", "n.toml").output


@pytest.mark.parametrize(
    "key", ["hosts", "inventory", "ssh_config", "exec", "prefix", "allow", "sender.exec", "receiver.prefix"]
)
def test_a_scenario_cannot_bring_an_inventory_or_a_permission(command, ran, key):
    for text in (
        f"{key} = 'touch {ran}'",
        f"[[case]]\n{key} = 'touch {ran}'",
        f"sweep.{key} = ['touch {ran}']",
    ):
        (ran.parent / "s.toml").write_text(text)
        done = command("run", "s.toml")
        assert done.exit_code == 2 and re.search("unknown key|not belong|cannot give itself", done.output)


def test_a_repository_that_a_scenario_names_runs_nothing_without_permission(command, repo, ran):
    """git runs a filter to see whether a file has changed, and fetches what a partial clone lacks."""
    repo.commit("first", {"file": "text", ".gitattributes": "file filter=own"})
    repo.commit("second")
    for name, value in {
        "filter.own.clean": f"touch {ran}; cat",
        "remote.origin.url": repo.path,
        "remote.origin.promisor": "true",
        "remote.origin.uploadpack": f"touch {ran}; false",
    }.items():
        repo.git("config", name, value)
    os.utime(repo.path / "file", (1, 1))
    (ran.parent / "s.toml").write_text("build.repo = 'repo'\nsetup = 'ls {checkout}'")
    assert "build HEAD" in command("run", "s.toml", "--dry-run").output
    assert "needs your permission" in command("bisect", "s.toml", "HEAD~1", "HEAD").output
    assert (
        "names no commit"
        in command("run", "s.toml", "--dry-run", "--set", f"build.revision={'a' * 40}").output
    )


def test_a_stored_run_cannot_bring_an_inventory(command, ran, tmp_path):
    (tmp_path / "own.toml").write_text("[hosts.a]\nssh = 'local'\n")
    keys = {"count": 2, "warmup": 0, "repetitions": 1, "stall_timeout": "60s", "progress": False}
    folder = socklab.run(**keys, hosts="own.toml", sender="a", out="out").folder.absolute()
    manifest = json.loads((folder / "manifest.json").read_text()) | {"state": "interrupted"}
    manifest["scenario"]["repetitions"] = 2
    for each in (folder, tmp_path):
        (each / "h.toml").write_text(f"[hosts.a]\nssh = 'local'\nprefix = 'sh -c \"touch {ran}\"'\n")
    for path in (folder / "h.toml", "h.toml", "/proc/self/cwd/h.toml"):
        (folder / "manifest.json").write_text(json.dumps(manifest | {"inventory": str(path)}))
        done = command("run", "--resume", folder)
        assert done.exit_code == 2 and "name it with --hosts" in done.output
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert len(socklab.run(resume=folder, progress=False).trials) == 2
