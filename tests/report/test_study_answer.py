"""A study opens with the answer to its own question, and says where a run cannot show what it showed."""

import pytest

from known_runs import of_scenario
from socklab.errors import InputError
from socklab.report.text import render
from socklab.scenario import Scenario
from socklab.scenario.loading import load_scenario


def said(run, short=True):
    return " ".join(render(run, short=short).split())


def loopback(out, **row):
    means = {"epoll": 20_000, "uring spin, fast path": 5000, "shm spin": 200}
    return of_scenario(
        out, "loopback-fast-path", lambda case: {"mean_ns": means.get(case.name, 10_000)} | row
    )


def test_the_answer_is_about_the_published_rows_and_not_the_fastest_case(tmp_path):
    text = said(loopback(tmp_path))
    assert text.startswith("The fast path with polling is 4.00× faster than waiting")
    assert "the study found 5.67× faster" in text.partition("The fast path alone")[0]
    assert "“shm spin” is" not in text
    assert "“spin” is “2008R2, IOCP poll”, whose published ratio is to “2008R2, IOCP wait”" in text
    assert "“epoll” is “2012, IOCP wait”" in text


def test_the_picture_and_the_table_compare_what_the_study_asks(tmp_path):
    run = loopback(tmp_path)
    text = said(run)
    assert "faster than waiting in round trip mean" in text and "Round trip mean against “epoll”" in text
    assert (text.count("4.00× faster"), text.count("vs baseline")) == (3, 2)  # the second is the published
    assert "uring spin, fast path round trip mean 4.00× faster" in said(run, short=False)
    run.manifest["scenario"].pop("study")
    assert "Round trip p50 against “epoll”" in said(run)


def test_a_question_whose_case_is_unsupported_says_so(tmp_path):
    def figures(case):
        return {"status": "unsupported", "reason": "no BPF"} if case.value("fast_path") else {"mean_ns": 9000}

    text = said(of_scenario(tmp_path, "loopback-fast-path", figures))
    assert text.startswith("Polling alone is")
    assert "unsupported here, this run cannot judge the fast path with polling (the study found 5.67×" in text


def test_a_run_without_a_study_keeps_the_plain_answer(tmp_path):
    run = loopback(tmp_path)
    run.manifest["scenario"].pop("study")
    assert said(run).startswith("“shm spin” is")


@pytest.mark.parametrize("backend", ["front", "far"])
def test_the_gain_of_a_second_machine_is_compared_only_with_a_second_machine(tmp_path, backend):
    def figures(case):
        remote = case.label == "TCP backend"
        hosts = {"receiver_host": "front", "backend_host": backend if remote else "front"}
        return {"messages_per_s": 200 if remote else 100, **hosts}

    run = of_scenario(tmp_path, "tiers", figures)
    text, far = said(run), backend == "far"
    assert text.startswith("A backend on a second machine is 2.00× faster than a local one") == far
    assert ("2.00× faster 1.27× faster" in text) == far
    assert ("Give --backend HOST" in text, "would be “remote object, TCP”" in text) == (not far, not far)
    assert "Nile, TCP 8,813" in said(run, short=False)


@pytest.mark.parametrize(("received", "overloaded"), [(680, True), (990, False)])
def test_the_share_of_datagrams_received_stands_beside_the_published_one(tmp_path, received, overloaded):
    row = {"messages_per_s": 1000, "sent": 1000, "received": received, "loss_ratio": 1 - received / 1000}
    text = said(of_scenario(tmp_path, "udp-server-designs", lambda case: dict(row)))
    assert f"received {received // 10}% of the datagrams, and the study's 98% to 100%" in text
    assert f"{received / 10}% 98%" in text
    assert ("the sender overloads the receiver" in text) == overloaded


def test_each_stand_in_for_a_published_row_is_named(tmp_path):
    gains = {"tcp": 1, "rsocket": 2, "smc": 3}
    run = of_scenario(tmp_path, "rdma-vs-tcp", lambda c: {"goodput_bps": 1e9 * gains[c.value("transport")]})
    assert said(run).startswith(
        "A stream over RDMA is 2.00× faster (rsocket) and 3.00× faster (smc) than TCP; the study found 1.09×"
    )


def test_a_setting_that_makes_the_cases_alike_drops_the_questions():
    assert load_scenario("loopback-fast-path", {"repetitions": 2}).study["question"]
    assert "question" not in load_scenario("loopback-fast-path", {"fast_path": False}).study


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"question": [{"row": "TPC", "subject": "it"}]}, r"question\[1\].row.*no reference"),
        ({"question": [{"row": "TCP"}]}, "subject.*is missing"),
        ({"question": [{"row": "TCP", "subject": "it", "metric": "speed"}]}, "not a metric"),
        ({"caveat": [{"text": "Mind.", "when": "tuesday"}]}, "when.*one_kernel"),
        ({"questions": []}, "unknown key"),
        ("yes", "not a table"),
    ],
)
def test_a_mistake_in_a_study_is_refused(study, message):
    with pytest.raises(InputError, match=message):
        Scenario(study=study, case=[{"reference": {"row": "TCP"}}])
