import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from socklab.builds.cache import Cache
from socklab.builds.recipe import Recipe
from socklab.secrecy import Secrets

BUILDER = """
import sys
from socklab.builds.cache import Cache
from socklab.builds.recipe import Recipe
from socklab.secrecy import Secrets
recipe = Recipe(*sys.argv[1:], {}, 600, Secrets())
with Cache() as cache:
    cache.get(cache.key_of(recipe), recipe, lambda: None)
"""


@pytest.fixture
def recipe(repo):
    commit = repo.commit("One", {"source": "1"})
    return lambda command, timeout_s=600, **variables: Recipe(
        str(repo.path), commit, command, variables, timeout_s, Secrets()
    )


def get(recipe):
    with Cache() as cache:
        build = cache.get(cache.key_of(recipe), recipe, lambda: None)
        cache.trim()
        return build


def test_the_key_covers_what_shapes_a_build_and_not_the_terminal(recipe, tmp_path, monkeypatch):
    script = tmp_path / "build.sh"
    script.write_text("true")

    def key(goal="a"):
        return Cache().key_of(recipe(f"sh {script} {{goal}} $GITHUB_JOB", goal=goal))

    keys = [key(), key("b")]
    for name in ("CFLAGS", "READ_BY_THE_MAKEFILE", "GITHUB_JOB"):
        monkeypatch.setenv(name, "changed")
        keys.append(key())
    script.write_text("false")
    keys.append(key())
    assert len(set(keys)) == len(keys)
    for name in ("TERM", "SSH_TTY", "GITHUB_RUN_ID", "OLDPWD"):
        monkeypatch.setenv(name, "changed")
    assert key() == keys[-1]


def test_runs_at_once_share_one_build(recipe, tmp_path):
    wanted = recipe(f"echo built >> {tmp_path}/count")
    with ThreadPoolExecutor(4) as pool:
        builds = list(pool.map(get, [wanted] * 4))
    assert sorted(build.cached for build in builds) == [False, True, True, True]
    assert (tmp_path / "count").read_text() == "built\n"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_build_ends_and_is_begun_anew(recipe, tmp_path, stop):
    os.mkfifo(pipe := tmp_path / "pipe")
    wanted = recipe(f"echo a >> out; if mkdir {tmp_path}/once; then sleep 900 > {pipe}; fi; echo b >> out")
    arguments = [wanted.repo, wanted.commit, wanted.command]
    with subprocess.Popen([sys.executable, "-c", BUILDER, *arguments]) as builder, pipe.open() as held:
        builder.send_signal(stop)
        assert held.read() == ""  # it returns once the build's last process has gone
    build = get(wanted)
    assert not build.cached and (build.checkout / "out").read_text() == "a\nb\n"


def test_a_build_that_was_changed_or_has_failed_is_not_reused(recipe):
    (get(recipe("cp source out")).checkout / "out").write_text("changed")
    assert (get(recipe("cp source out")).checkout / "out").read_text() == "1"
    assert [get(recipe("exit 3")).cached for _ in range(2)] == [False, False]
    assert "build.timeout" in get(recipe("sleep 900", timeout_s=0.05)).attempt.error


@pytest.mark.parametrize(("limit", "value"), [("MOST_BUILDS", 1), ("MOST_BYTES", 1)])
def test_the_cache_is_bounded_but_keeps_what_is_in_use(recipe, cache, monkeypatch, limit, value):
    monkeypatch.setattr(f"socklab.builds.cache.{limit}", value)
    with Cache() as other_run:
        held = other_run.get(other_run.key_of(recipe(": held")), recipe(": held"), lambda: None)
        old, new = (get(recipe(f"mkdir -p a/{name}; chmod 500 a")) for name in ("old", "new"))
        assert [build.checkout.exists() for build in (held, old, new)] == [True, False, True]
