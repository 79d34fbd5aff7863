"""Real repositories, builds and runs. The client prints its commit's figure, which no load can change."""

import json
import shutil

import pytest
from click.testing import CliRunner

import socklab
from lab.repositories import Repository
from planted import started
from socklab.bisection.commits import Commits
from socklab.cli import cli
from socklab.runner.progress import Progress

SUBJECT = "<script>alert(1)</script> *Copy* `each` reply"
SCENARIO = """
[build]
repo = "repo"
command = "cp figures built"

[client]
command = "cat {checkout}/built"
metrics.rate = { better = "higher" }
metrics.cost = { better = "lower" }
"""


def figures(rate, cost=1):
    return {"figures": json.dumps({"rate": rate, "cost": cost})}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOCKLAB_BUILD_CACHE", str(tmp_path / "cache"))
    (tmp_path / "api.toml").write_text(SCENARIO)
    return Repository(tmp_path / "repo")


def bisect(*words):
    result = CliRunner().invoke(cli, ["bisect", "--allow=commands", *words], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout) if "--json" in words else result.output


def remove_figures(repo):
    (repo.path / "figures").unlink()
    return repo.commit("Break the build")


def test_the_culprit_is_named_past_a_commit_that_does_not_build(repo):
    good = repo.commit("Begin", figures(1000))
    broken = remove_figures(repo)
    parent, culprit = repo.commit("Repair it", figures(1000)), repo.commit(SUBJECT, figures(500))
    (repo.path / "figures").write_text("{}")
    status, found = bisect("api.toml", good, "HEAD", "--json", "--tag", "why=alarm")
    assert "not committed" in found["notes"][-1]
    assert (status, found["format"], found["skipped"], found["builds"]) == (0, 1, [broken], 4)
    (named,) = found["culprits"]
    assert (named["commit"], named["parent"], named["subject"]) == (culprit, parent, SUBJECT)
    assert [named[key] for key in ("ci_low", "ratio", "ci_high")] == pytest.approx([0.5] * 3)
    run = socklab.load(named["run"])
    assert set(run.trials["build_commit"]) == {good, parent, culprit} and len(run.trials) == 15
    assert run.manifest["tags"]["why"] == "alarm"

    again = socklab.bisect(resume=found["folder"], allow="commands", progress=False)
    assert again.to_json() == found
    assert "2.00× lower" in repr(again) and "does not build" in repr(again)
    assert "<script>" not in again._repr_html_()
    assert bisect("--resume", named["run"], "--strict")[0] == 1
    status, text = bisect("--resume", found["folder"], "--effect", "9%")
    assert status == 2 and "another value of `effect`" in text


def test_a_hidden_culprit_gives_a_range_and_status_1(repo):
    good, broken = repo.commit("Begin", figures(1000)), remove_figures(repo)
    bad = repo.commit("Repair it", figures(1000, cost=2))
    status, found = bisect("api.toml", good, bad, "--json", "--metric", "client_cost")
    assert (status, found["culprits"], found["skipped"], found["decided"]) == (1, [], [broken], False)
    assert "not committed" not in str(found["notes"])
    assert [(each["good"], each["bad"], each["cause"]) for each in found["ranges"]] == [
        (good, bad, "skipped")
    ]


def test_an_interrupted_bisection_of_several_cases_repeats_no_trial_and_stores_no_secret(repo, monkeypatch):
    good = repo.commit("Begin", figures(1000))
    repo.commit("Make it faster", figures(2000))
    asked = {"sweep": {"env.MODE": ["a", "b"], "build.revision": ["gone", "HEAD"]}, "time_budget": "1h"}
    asked |= {"env.API_TOKEN": "s3cr3t-t0k3n-v4lue", "allow": "commands", "progress": False}

    def interrupt(self, done, *rest):
        if done == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "advance", interrupt)
        socklab.bisect("api.toml", good, "HEAD", **asked)
    (first,) = repo.path.parent.glob("results/*/2*")
    before = list(socklab.load(first).trials["started"])
    assert len(before) == 3
    assert "give the scenario" in bisect("--resume", str(first.parent))[1]

    found = socklab.bisect("api.toml", resume=first.parent, **asked)
    assert (found.decided, found.culprits, len(found.answer)) == (True, [], 2)
    assert all("None: " in line for line in found.answer)
    runs = [socklab.load(folder) for folder in sorted(found.folder.glob("2*"))]
    assert [len(run.trials) for run in runs] == [10, 10] and list(runs[0].trials["started"])[:3] == before
    assert not [
        file for file in found.folder.rglob("*.*") if file.is_file() and b"s3cr3t" in file.read_bytes()
    ]


def test_bad_input_is_refused_before_anything_is_built(repo, tmp_path):
    first = repo.commit("Begin", figures(1))
    repo.commit("Go on")
    repo.git("checkout", "-q", "-b", "side", first)
    repo.commit("Branch off")
    for words, said in [
        (["api.toml", first], "two commits"),
        (["api.toml", "main", "main"], "the same commit"),
        (["api.toml", "main", first], "give the good commit first"),
        (["api.toml", "main", "side"], f"merge base {first[:12]}"),
        (["api.toml", first, "mian"], "names no commit"),
        (["api.toml", "--", "--output=x", "main"], "is not a revision"),
        (["api.toml", first, "main", "--metric", "client_rat"], "client_rate"),
        (["api.toml", first, "main", "--effect", "0%"], "nothing changed at all"),
        (["api.toml", first, "main", "--set", "build.revision=main"], "what a bisection varies"),
        (["quickstart", first, "main"], "needs a [build]"),
        (["--resume", "repo"], "not a bisection"),
    ]:
        status, text = bisect(*words)
        assert status == 2 and said in text, text
    with pytest.raises(socklab.InputError, match="cp figures built"):
        socklab.bisect("api.toml", first, "main")
    status, text = bisect("api.toml", first, "main", "--dry-run")
    assert status == 0 and "1 commit in" in text and "client_rate" in text
    assert sorted(path.name for path in tmp_path.iterdir()) == ["api.toml", "repo"]


def test_the_graph_of_a_real_repository(repo):
    root, main = repo.commit("Begin"), repo.commit("Go on")
    repo.git("checkout", "-q", "-b", "side", root)
    side = [repo.commit("One"), repo.commit("Two")]
    repo.git("checkout", "-q", "--orphan", "alone")
    alone = repo.commit("Another root")
    repo.git("checkout", "-q", "main")
    repo.git("merge", "--no-edit", "side")
    merge, commits = repo.git("rev-parse", "HEAD"), Commits(str(repo.path))
    assert commits.parents(merge) == [main, side[1]] and commits.count(root, merge) == 4
    assert commits.path(root, merge) == [root, main, merge]
    assert commits.path(side[0], merge) == [*side, merge]
    assert (commits.merge_base(main, side[1]), commits.merge_base(main, alone)) == (root, None)


def test_the_nightly_job_bisects_a_new_regression_between_its_nights(repo, tmp_path):
    def night():
        result = CliRunner().invoke(cli, ["nightly", "lab.toml", "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    definition = 'scenarios = ["api.toml"]\nallow = "commands"\nset = { repetitions = 3 }\nbisect = true'
    (tmp_path / "lab.toml").write_text(definition)
    repo.commit("Begin", figures(1000))
    first = tmp_path / "history" / night()["runs"][0]["run"]
    for number in range(6):
        manifest = shutil.copytree(first, first.with_name(f"2025-{number}")) / "manifest.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"started": started(number)}))
    culprit = repo.commit(SUBJECT, figures(250, cost=4))
    repo.commit("Go on")
    regressions = night()["regressions"]
    (bisected,) = [each for each in regressions if "bisection" in each]
    assert len(regressions) == 2
    assert [each["commit"] for each in bisected["bisection"]["culprits"]] == [culprit]
    for page in ("index.html", "summary.md"):
        text = (tmp_path / "site" / page).read_text()
        assert culprit[:10] in text and SUBJECT not in text
    assert not any("bisection" in each for each in night()["regressions"])
