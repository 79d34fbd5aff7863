"""Whole runs on real repositories. Each revision gives a figure of its own, which no load can change."""

import shutil
import sys

import pytest

import socklab
from lab.repositories import Repository
from socklab.analysis.differences import differences
from socklab.builds import delivery, git
from socklab.results.findings import codes_of
from socklab.store import StoredRun
from socklab.store.writer import RunWriter

SERVER = f"""#!{sys.executable} -IS
import socket, sys, threading
def serve(connection):
    while connection.recv(4096):
        connection.sendall(b"HTTP/1.1 STATUS X\\r\\nContent-Length: 0\\r\\n\\r\\n")
listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
while True:
    threading.Thread(target=serve, args=listener.accept()[:1], daemon=True).start()
"""


def rates(run):
    return {row["build_revision"]: row.get("client_rate") for row in run.rows}


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in folder.rglob("*")}


def test_each_revision_is_built_once_and_the_repository_is_untouched(run, repo, tmp_path, monkeypatch):
    old, new = repo.commit("Old", {"source": "1"}), repo.commit("<b>New</b>\x1b[2J", {"source": "2"})
    repo.git("tag", "v1", old)
    (repo.path / "source").write_text("3")
    hook = repo.path / ".git/hooks/post-checkout"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/hooked\n")
    hook.chmod(0o755)
    monkeypatch.setenv("GIT_DIR", str(repo.path / ".git"))  # as in a hook of the user's
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.path / ".git/index"))
    before = snapshot(repo.path)
    command = f"git describe --tags; cp source rate; echo built >> {tmp_path}/count; sleep 0 & wait"
    first, second = (run("v1", "main", new, command=command) for _ in range(2))
    assert rates(first) == rates(second) == {"v1": 1, "main": 2, new: 2}
    assert (tmp_path / "count").read_text().split() == ["built"] * 2
    assert snapshot(repo.path) == before and not (tmp_path / "hooked").exists()
    assert {row["build_commit"] for row in first.rows} == {old, new}
    assert [row["build_revision"] for row in first.rows if "uncommitted_changes" in codes_of(row)] == ["main"]
    assert [each["cached"] for each in first.manifest["builds"]] == [False, False, True]
    assert [each["cached"] for each in second.manifest["builds"]] == [True] * 3
    assert (second.folder / second.manifest["builds"][0]["log"]).read_text() == "v1\n"
    assert second.manifest["builds"][1]["subject"] == "<b>New</b> [2J"


def test_a_revision_that_does_not_build_fails_only_its_own_trials(run, repo, monkeypatch):
    monkeypatch.setenv("MIRROR", "hunter2-hunter2")
    broken, good = repo.commit("Broken"), repo.commit("Good", {"source": "7"})
    done = run(broken, good, command="echo {secret:MIRROR}; cp source rate", repetitions=2)
    assert rates(done) == {broken: None, good: 7}
    failures = [
        (row["build_commit"], codes_of(row, "failed")) for row in done.rows if row["status"] == "failed"
    ]
    assert failures == [(broken, ["build_failed"])] * 2
    assert "source" in (done.folder / done.manifest["builds"][0]["log"]).read_text()
    assert not [file for file in done.folder.glob("*.*") if b"hunter2" in file.read_bytes()]
    assert "hunter2" not in str(done.rows)


def test_the_secrets_that_a_build_inherits_are_not_stored(run, repo, cache, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "npm_Zq81xLkP0aa7")
    monkeypatch.setenv("INDEX", "https://me:hunter2-hunter2@mirror.example/simple")
    monkeypatch.setenv("SSH_ASKPASS", "/bin/sh")
    broken = repo.commit("Broken", {"make": '#!/bin/sh\necho "$NPM_TOKEN $INDEX /bin/sh"\ncp source rate\n'})
    done = run(broken, repo.commit("Good", {"source": "7"}), command="./make")
    shown = "{secret} https://me:{secret}@mirror.example/simple /bin/sh"
    assert all(shown in (done.folder / each["log"]).read_text() for each in done.manifest["builds"])
    assert [shown in row["reason"] for row in done.rows if row["status"] == "failed"] == [True]
    (record,) = cache.glob("*/record.json")
    assert shown in record.read_text()


def test_a_resumed_run_keeps_its_commit_and_the_next_run_follows_the_branch(run, repo, cache):
    old = repo.commit("Old", {"source": "1"})
    first = run("main", repetitions=2)
    writer = RunWriter.reopen(first.folder)
    writer.withdraw_last()
    writer.finish("interrupted")
    new = repo.commit("New", {"source": "2"})
    shutil.rmtree(cache)
    resumed = StoredRun.open(socklab.run(resume=first.folder, allow="commands", progress=False).folder)
    assert [(row["build_commit"], row["client_rate"]) for row in resumed.rows] == [(old, 1)] * 2
    later = run("main", repetitions=2)
    assert (rates(later), later.rows[0]["case_id"]) == ({"main": 2}, resumed.rows[0]["case_id"])
    assert f"tag commit of main: {old[:12]} → {new[:12]}" in map(
        str, differences(resumed.manifest, later.manifest)
    )


def test_two_revisions_of_a_server_take_turns(repo, tmp_path):
    for status in ("200", "201"):
        repo.commit(status, {"server": SERVER.replace("STATUS", status)})
    scenario = repo.path / "perf" / "gate.toml"
    scenario.parent.mkdir()
    scenario.write_text(
        'count = 2000\nslice = "5ms"\nrepetitions = 1\nstall_timeout = "60s"\nbuild.repo = "."\n'
        'server = { protocol = "http", command = "{checkout}/server {address} {port}" }\n'
        'sweep.build.revision = ["HEAD~1", "HEAD"]\n'
    )
    rows = StoredRun.open(socklab.run(scenario, allow="commands", progress=False, out=tmp_path).folder).rows
    assert {row["build_subject"]: list(row["replies"]) for row in rows} == {"200": ["200"], "201": ["201"]}
    assert all(row["slices"] for row in rows)


def test_a_build_reaches_another_host_with_its_modes_and_links(run, repo, ssh_lab, monkeypatch):
    repo.commit("One", {"bin/show": '#!/bin/sh\ncat "$1"\n', "source": "5"})
    command = 'ln -s bin/show show; ln -s "$PWD/source" rate'
    client = (
        'test ! -e {checkout}/.git && test "$(readlink {checkout}/rate)" = source && $SHOW {checkout}/rate'
    )
    placement = {"hosts": ssh_lab.placement["hosts"], "sender": "a", "receiver": "b"}
    settings = {"command": command, "client": client, "sender.env.SHOW": "{checkout}/show"} | placement
    assert [row["client_rate"] for row in run(repetitions=2, **settings).rows] == [5, 5]
    copies = [list(host.home.glob(".cache/socklab/copied-builds/*")) for host in (ssh_lab.a, ssh_lab.b)]
    assert list(map(len, copies)) == [1, 0]

    monkeypatch.setattr(delivery.platform, "machine", lambda: "other")
    header = r"printf '\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\2\0\26\0' > rate"
    (row,) = run(**settings | {"command": header}).rows
    assert row["status"] == "unsupported" and "the build is for s390x" in row["reason"]


def test_submodules_are_those_of_the_revision_even_after_their_removal(run, repo, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit("One", {"source": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    first = repo.commit("Add the library")
    Repository(repo.path / "lib").commit("Two", {"source": "2"})
    second = repo.commit("Update it")
    repo.git("rm", "lib")
    repo.commit("Remove it")
    assert rates(run(first, second, command="cp lib/source rate")) == {first: 1, second: 2}
    shutil.rmtree(repo.path / ".git/modules")
    assert "git submodule update" in run(first, command="true").rows[0]["reason"]


def test_a_submodule_that_git_does_not_update_is_needed_only_once_it_is_cloned(repo, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit("One", {"source": "1"})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.path, "lib")
    repo.git("config", "--file=.gitmodules", "submodule.lib.update", "none")
    commit = repo.commit("Add the library")
    repo.git("clone", "--recursive", repo.path, tmp_path / "clone")
    for source, has_it in [(repo.path, True), (tmp_path / "clone", False)]:
        git.check_out(source, commit, folder := tmp_path / f"checkout of {source.name}")
        assert (folder / "lib/source").exists() == has_it


def test_a_shallow_clone_and_a_linked_worktree_can_be_checked_out(repo, tmp_path):
    repo.commit("One", {"source": "1"})
    commit = repo.commit("Two", {"source": "2"})
    repo.git("clone", "--depth=1", repo.path.as_uri(), tmp_path / "shallow")
    repo.git("worktree", "add", tmp_path / "linked")
    for name in ("shallow", "linked"):
        git.check_out(tmp_path / name, commit, tmp_path / f"{name}-out")
        assert (tmp_path / f"{name}-out/source").read_text() == "2"
        assert git.git(tmp_path / f"{name}-out", "log", "--format=%s").startswith("Two")


@pytest.mark.parametrize(
    ("revision", "message"),
    [
        ("--output=x", "is not a revision"),
        (1.10, "in quotes"),
        ("absent", "names no commit"),
        ("^main", "names no commit"),
        ("main..main", "names no commit"),
        ("main^{tree}", "names no commit"),
        ("twice", "several meanings"),
    ],
)
def test_a_bad_revision_is_refused_before_anything_runs(run, repo, tmp_path, revision, message):
    repo.commit("One")
    repo.git("branch", "twice")
    repo.git("tag", "twice")
    with pytest.raises(socklab.InputError, match=message):
        run(revision)
    assert not (tmp_path / "out").exists()


def test_a_build_needs_permission_a_repository_and_a_user(repo):
    server = {"protocol": "echo", "command": "{checkout}/server"}
    with pytest.raises(socklab.InputError, match="controller: run as build: make fast"):
        socklab.run(build={"repo": repo.path, "command": "make {goal}"}, vars={"goal": "fast"}, server=server)
    with pytest.raises(socklab.InputError, match="needs a repo"):
        socklab.Scenario(build={"command": "make"}, server=server)
    with pytest.raises(socklab.InputError, match=r"no command, env or preload has \{checkout\}"):
        socklab.Scenario(build={"repo": "."}, sweep={"build.revision": ["a", "b"]})


def test_a_library_can_come_from_the_build_and_a_variable_can_shape_it():
    build = {"repo": ".", "command": "make {goal}"}
    (case,) = socklab.Scenario(build=build, preload="{checkout}/lib.so", vars={"goal": "x"}).cases()
    assert case.settings("sender", {"checkout": "/there"}).preload == "/there/lib.so"
    assert case.warnings == []


def test_a_partial_clone_never_gives_a_partial_checkout(repo, tmp_path):
    commit = repo.commit("One", {"source": "1"})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "--filter=blob:none", "--no-checkout", repo.path.as_uri(), tmp_path / "partial")
    with pytest.raises(socklab.InputError, match="clone it without --filter"):
        git.check_out(tmp_path / "partial", commit, tmp_path / "out")
