"""No gate passes where a client, a build, TLS or a pattern has shown nothing. The trials are real."""

import itertools

import pytest
from click.testing import CliRunner

import socklab
from lab import servers
from lab.certificates import Issued, scripted_tls
from lab.network import ip
from lab.repositories import Repository
from socklab.cli import cli
from socklab.runner.outcome import failures
from socklab.store import StoredRun

FEW = {"count": 20, "warmup": 0}
EASY = {"rtt_p50": "< 100s"}


@pytest.fixture
def run(tmp_path):
    quick = {"repetitions": 2, "stall_timeout": "60s", "progress": False, "allow": "commands"}
    return lambda **keys: socklab.run(**quick | {"out": tmp_path / "out"} | keys)


def passed_gates(run, budget, earlier=None):
    """The names of those that let the run through. `budget` is also the run's own."""
    passed = [] if failures(StoredRun.open(run.folder)) else ["run"]
    try:
        run.require(**budget)
        passed.append("require")
    except socklab.BudgetError:
        pass
    words = [earlier.folder, run.folder] if earlier else [run.folder, "--strict"]
    done = CliRunner().invoke(cli, ["compare", *map(str, words)], catch_exceptions=False)
    return passed + ["compare"] * (done.exit_code == 0)


def client(command, **metric):
    return {
        "command": command,
        "metrics": {"p99": {"better": "lower", "unit": "us", "regex": r"p99 (\S+)"} | metric},
    }


@pytest.mark.parametrize(
    ("says", "metric"),
    [
        ("", {}),
        ("p99 nan", {}),
        ("p99 0", {}),
        ("p99 0", {"better": "higher", "unit": "/s"}),
        ("", {"default": 0}),
        ("connection refused", {"default": 0}),
    ],
)
def test_a_client_that_shows_nothing(run, tmp_path, says, metric):
    budget = {"client_p99": "> 1/s" if "unit" in metric else "< 1ms"}
    keys = {"client": client(f"cat {tmp_path}/says", **metric), "budget": budget}
    (tmp_path / "says").write_text("p99 50")
    good, again = run(**keys), run(**keys)
    assert passed_gates(again, budget, good) == ["run", "require", "compare"]
    (tmp_path / "says").write_text(says)
    assert passed_gates(run(**keys), budget, good) == []


@pytest.mark.parametrize("revisions", [["HEAD~1", "HEAD"], ["HEAD", "HEAD~1"]])
@pytest.mark.parametrize("limit", ["< 1ms", "< 2x baseline"])
def test_a_build_that_fails_on_either_side(run, tmp_path, revisions, limit):
    repo, budget = Repository(tmp_path / "repo"), {"client_p99": limit}
    repo.commit("good", {"make": "echo p99 50 >said"})
    repo.commit("bad", {"make": "echo p99 50 >said; false"})
    keys = {"build": {"repo": repo.path, "command": ". ./make"}, "sweep": {"build.revision": revisions}}
    done = run(client=client("cat {checkout}/said"), budget=budget, **keys)
    assert sorted(done.trials["status"]) == ["failed", "failed", "ok", "ok"]
    assert passed_gates(done, budget) == []


@pytest.mark.parametrize("baseline", ["plain", "tls"])
def test_a_tls_case_that_is_unsupported(run, baseline):
    budget = {"rtt_p50": "< 1000x baseline"}
    cases = [{"label": "plain"}, {"label": "tls", "tls": True, "engine": "io_uring"}]
    done = run(case=cases, baseline=baseline, budget=budget, **FEW)
    assert "unsupported" in set(done.trials["status"]) and passed_gates(done, budget) == []


def test_a_run_whose_only_case_has_become_unsupported(run):
    good = run(case=[{"label": "a", "tls": True}], budget=EASY, **FEW)
    done = run(case=[{"label": "a", "tls": True, "engine": "io_uring"}], budget=EASY, **FEW)
    assert passed_gates(done, EASY, good) == []


@pytest.mark.parametrize("fault", ["500", "302", "close"])
def test_a_server_that_answers_errors_over_tls(run, tmp_path, fault):
    issued, faulty = Issued(tmp_path, "server"), []

    def serve(connection):
        for _ in servers.requests_on(connection, "http"):
            status = fault if faulty and next(faulty[0]) % 2 else "200"
            if status == "close":
                return
            connection.sendall(f"HTTP/1.1 {status} Said\r\nContent-Length: 0\r\n\r\n".encode())

    with scripted_tls(issued, serve) as address:
        server = {"protocol": "http", "address": address, "request": "POST /", "body": ""}
        keys = {"server": server, "tls": {"ca": issued.cert, "server_name": "localhost"}, "budget": EASY}
        good = run(**keys, count=40, warmup=0)
        faulty.append(itertools.count())
        done = run(**keys, count=40, warmup=0)
    assert list(good.trials["errors"]) == [0, 0] and list(done.trials["errors"]) == [20, 20]
    assert passed_gates(done, EASY, good) == []


@pytest.mark.parametrize("fault", ["host", "edge", "no TLS"])
def test_a_pattern_that_lacks_a_host_or_an_edge(run, rack, fault):
    first, _, third = rack.add_hosts(3)
    keys = {"pattern": "pairs", "tls": True, "budget": EASY, "repetitions": 1, **FEW, **rack.placement}
    good = run(**keys)
    assert list(good.edges["received"]) == [20] * 6
    if fault == "host":
        rack.kill(third)
    elif fault == "edge":
        ip(first, f"route add unreachable {third.address}")
        ip(third, f"route add unreachable {first.address}")
    else:
        for name in ("libssl.so.3", "libssl.so.1.1", "libssl.so"):
            (third.home / name).touch()
        rack.configure("h3", launcher="standalone", prefix=f"env LD_LIBRARY_PATH={third.home}")
    done = run(**keys)
    assert 0 < (done.edges["received"] == 20).sum() < 6
    assert passed_gates(done, EASY, good) == []
