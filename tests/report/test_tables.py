"""What `socklab show --all` prints."""

import csv
import io
import json
import re

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from known_runs import LABELS, of_scenario, rounds, spread, stored, trial
from socklab.cli import cli
from socklab.report.layouts import LAYOUTS
from socklab.report.table import markdown_text
from socklab.report.text import render
from socklab.results.units import show
from socklab.workloads import TABLES


def cells(text, case, table=""):
    """The cells of the first line for this case, below the title of a table."""
    lines = text[text.index(table) :].splitlines()
    return next(row[1:] for line in lines if (row := re.split(r"\s{2,}", line))[0] == case)


def test_every_table_that_a_scenario_may_name_exists():
    assert set(LAYOUTS) == set(TABLES)


def test_the_latency_table_gives_figures_ratios_and_intervals(tmp_path):
    text = render(stored(tmp_path, [*rounds("slow", 20_000), *rounds("fast", 5000)]))
    assert "6 trials: all ok" in text
    assert cells(text, "fast") == ["5.00", "5.01", "7.47", "2.46", "200,007", "4.00× faster"]
    assert cells(text, "fast", "The mean and the jitter") == ["4.00× faster", "4.00× lower"]
    for metric in ("round trip p50", "round trip p99"):
        assert re.search(rf"\nfast +{metric} +4.00× faster +[34].\d\d to 4.\d\d +better\b", text)


def test_a_ratio_that_may_be_noise_is_marked(tmp_path):
    noisy = [trial("b", n, spread(mean)) for n, mean in enumerate([10_000, 30_000, 14_000])]
    text = render(stored(tmp_path, [*rounds("a", 20_000), *noisy, *rounds("c", 200_000)]))
    assert cells(text, "b")[5] == "1.38× faster?"
    assert cells(text, "b", "The mean and the jitter")[0] == "1.11× faster?"
    assert "may be noise" in text
    assert cells(text, "c")[5] == "9.99× slower"  # the quotient of the two figures, each from a histogram


def test_the_loopback_study_has_its_published_ratios_beside_ours(tmp_path):
    means = {"epoll": 20_000, "uring spin, fast path": 5000, "spin": 10_000}
    text = render(of_scenario(tmp_path, "loopback-fast-path", lambda case: {"mean_ns": means.get(case.name)}))
    assert cells(text, "uring spin, fast path")[3:] == ["4.00× faster", "5.67× faster"]
    assert cells(text, "spin")[3:] == ["2.00× faster", "1.04× faster"]
    assert cells(text, "uring spin, fast path", "Rate and jitter")[2:] == ["4.00× lower", "5.50× lower"]
    assert cells(text, "spin", "Rate and jitter")[2:] == ["2.00× lower", "1.14× lower"]
    assert "Ed Briggs" in text
    assert max(map(len, text.splitlines())) <= 100


def test_a_published_ratio_never_stands_without_ours(tmp_path):
    run = of_scenario(tmp_path, "windows-loopback", lambda case: {"status": "unsupported", "reason": "Linux"})
    assert "Round trips as published" in render(run) and "vs baseline" not in render(run)


def test_a_note_on_one_metric_of_a_case_names_it(tmp_path):
    few = [trial("b", n, spread(9000)[: 50 if n == 0 else None]) for n in range(3)]
    text = " ".join(render(stored(tmp_path, [*rounds("a", 9000), *few])).split())
    assert "b: in round trip p99, " in text and "in round trip p50, the" not in text


def test_the_datagram_study_compares_designs_at_equal_work(tmp_path):
    def figures(case):
        rate = (2 if case.label == "multishot" else 1) * 1e9 / (1000 + case.swept["work_ns"])
        return {"messages_per_s": rate, "sent": 1000, "received": 990, "lost": 10, "threads": [75, 25]}

    text = render(of_scenario(tmp_path, "udp-server-designs", figures))
    idle, busy = (
        line.split("  ")[0] for line in text.splitlines() if re.match(r"multishot work=[05].*99.0%", line)
    )
    assert cells(text, idle) == ["2,000,000", "2.00× faster", "1.28× faster", "99.0%", "100%"]
    assert cells(text, idle, "as published")[1:] == ["492,000", "43%", "5"]
    assert cells(text, busy)[:3] == ["333,333", "2.00× faster", "-"]
    assert cells(text, idle, "Receiver threads") == ["75 25"]


def test_the_fabric_study_gives_each_workload_its_table_and_its_gain_over_tcp(tmp_path):
    def figures(case):
        gain = 1 if case.is_baseline else 3
        return {"messages_per_s": 100 * gain, "goodput_bps": 1e9 * gain, "pages_per_cpu_unit": 0.5 * gain}

    text = render(of_scenario(tmp_path, "rdma-vs-tcp", figures))
    assert cells(text, "1 socket transport=smc", "Streams") == ["3.00", "3.00× faster", "1.09× faster"]
    assert cells(text, "4 sockets transport=smc", "Streams") == ["3.00", "3.00× faster", "1.16× faster"]
    assert cells(text, "null RPC transport=smc", "Calls") == ["300", "3.00× faster", "1.35× faster"]
    assert cells(text, "tiers transport=smc", "Tiers") == [
        "300",
        "3.00× faster",
        "1.27× faster",
        "1.50",
        "3.00× higher",
        "1.23× higher",
    ]
    assert cells(text, "tiers transport=tcp", "Tiers as published")[-1] == "0.541"


def test_latency_under_load_stands_beside_the_same_probe_when_idle(tmp_path):
    trials = [
        *rounds("udp idle", 5000, transport="udp"),
        *rounds("tcp idle", 10_000, transport="tcp"),
        *rounds("tcp loaded", 40_000, transport="tcp", background="stream", background_goodput_bps=2e9),
    ]
    text = render(stored(tmp_path, trials))
    p50, idle, times = cells(text, "tcp loaded")[:3]
    assert [float(p50), float(idle), float(times.removesuffix("× slower"))] == pytest.approx(
        [40, 10, 4], rel=0.01
    )
    assert cells(text, "tcp loaded", "The background load") == ["stream", "2.00"]


def test_a_search_gives_the_capacity_and_what_limited_it(tmp_path):
    steps = [{"rate": r, "passed": r <= 5000, "case": "a"} for r in (9000, 5000, 6000)]
    search = {"case": "a", "budget": {"loss_ratio": "< 1%"}, "capacity_per_s": 5000, "steps": steps}
    text = render(
        stored(
            tmp_path, [*rounds("a", 1000), *rounds("b", 9)], search=[search | {"note": "too much was lost"}]
        )
    )
    assert cells(text, "a", "Capacity") == ["loss_ratio < 1%", "5,000", "6,000", "3"]
    assert "too much was lost" in text
    assert "base" not in text


def test_several_senders_each_have_their_result(tmp_path):
    roles = [{"role": "sender", "index": n, "host": f"h{n}", "sent": 100 * (n + 1)} for n in range(2)]
    text = render(stored(tmp_path, rounds("a", 1000, roles=roles), placement={"senders": ["h0", "h1"]}))
    assert re.search(r"a +0: h0 +100\na +1: h1 +200", text)


@pytest.mark.parametrize("form", ["table", "markdown"])
def test_statuses_reasons_warnings_and_broken_budgets_are_always_shown(tmp_path, form):
    capped = {"code": "capped", "cause": "the buffer was capped", "remedy": "Raise the cap"}
    lost = {"code": "lost", "cause": "2 replies were lost", "remedy": "Mend the path."}
    trials = [
        *rounds("a", 20_000, warnings=[capped]),
        trial("a", 3, status="failed", reason="the receiver died"),
        trial("b", 0, spread(9000), status="degraded", reason=lost["cause"], warnings=[lost]),
        trial("c", 0, status="unsupported", reason="BPF is not permitted. Run as root"),
    ]
    run = stored(tmp_path, trials, about={"d": {}}, state="interrupted", budget={"rtt_p50": "< 15us"})
    text = " ".join(render(run, form).replace("*", "").replace("\\", "").split())
    for expected in (
        "failed (1 of 4 trials of a): the receiver died.",
        "degraded (b): 2 replies were lost. Remedy: Mend the path.",
        "2 replies",
        "unsupported (c): BPF is not permitted. Run as root.",
        "warning capped (3 of 4 trials of a): the buffer was capped. Remedy: Raise the cap.",
        "budget broken: a: rtt_p50 is 20.0 µs",
        "“d” did not run",
        " d not run" if form == "table" else "d | not run",
        "--resume",
    ):
        assert text.count(expected) == 1, expected


def test_json_is_strict_and_csv_has_the_same_rows(tmp_path):
    run = stored(tmp_path, [trial("a", 0, [5, 7], rtt_max_ns=float("inf"), strays=-1), trial("b", 0)])
    printed = json.loads(CliRunner().invoke(cli, ["show", str(run.folder), "--format", "json"]).stdout)
    assert printed == {"format": 1, "run": str(run.folder), "trials": run.rows}
    rows = list(csv.DictReader(io.StringIO(render(run, "csv"))))
    assert [list(row) for row in rows] == [list(row) for row in run.rows]
    assert [rows[0][key] for key in ("rtt_mean_ns", "rtt_max_ns", "strays")] == ["6", "", "-1"]


def test_markdown_headings_are_whole_words(tmp_path):
    run = stored(tmp_path, [trial("a", 0, workload="stream", goodput_bps=2e9, retransmits=7)])
    assert "| case | goodput Gbit/s | retransmits |" in render(run, "markdown")


def test_a_count_per_second_is_of_all_trials_and_needs_the_count_of_each(tmp_path):
    def flood(case, counts):
        rows = [{"elapsed_ns": n * 10**9, "receiver_context_switches": c} for n, c in enumerate(counts, 1)]
        return [trial(case, n, threads=[1], workload="flood", **row) for n, row in enumerate(rows)]

    text = render(stored(tmp_path, [*flood("a", [100, 800]), *flood("b", [100, None])]))
    assert [cells(text, case, "Receiver threads")[-1] for case in "ab"] == ["300", "-"]


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("www.example.com", r"www\.example.com"),
        ("to (WWW.example.com/a) and www.b.example", r"to (WWW\.example.com/a) and www\.b.example"),
        ("https://www.example.com", r"https\://www\.example.com"),
        ("example.com has 1.5 www", "example.com has 1.5 www"),
    ],
)
def test_a_bare_address_does_not_become_a_link(text, escaped):
    assert markdown_text(text) == escaped
    assert MarkdownIt("commonmark").renderInline(escaped) == text


def test_labels_stay_text(tmp_path):
    run = stored(tmp_path, [one for label in [*LABELS, "\x1b[2J"] for one in rounds(label, 1000, 2)])
    terminal, page = render(run), MarkdownIt("commonmark").enable(["table", "strikethrough"])
    assert all(cells(terminal, label) for label in LABELS)
    assert "\x1b" not in terminal
    inline = [token for block in page.parse(render(run, "markdown")) for token in block.children or []]
    assert {token.type for token in inline} == {"text"}
    assert set(LABELS) <= {token.content for token in inline}
    names = {row["case"] for row in csv.DictReader(io.StringIO(render(run, "csv")))}
    assert {"'=1+1", "<script>alert(1)</script>"} <= names


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (12_345, "ns", "12.3 µs"),
        (999_700, "ns", "1.00 ms"),
        (0.25, "ns", "0.250 ns"),
        (95.6e6, "bps", "95.6 Mbit/s"),
        (1e-7, "ratio", "0.0000100%"),
        (5 * 10**9, "count", "5,000,000,000"),
        (float("nan"), "ns", "-"),
    ],
)
def test_a_figure_has_three_digits_and_its_unit(value, unit, text):
    assert show(value, unit) == text


@pytest.mark.parametrize("command", [["show"], ["plot", "-o", "x.png"], ["report", "-o", "x.html"]])
def test_a_missing_run_is_bad_input(tmp_path, command):
    result = CliRunner().invoke(cli, [*command, str(tmp_path / "absent")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert "There is no run at" in result.stderr


def test_a_stream_shows_its_directions_and_what_limited_it(tmp_path):
    both = {
        "workload": "stream",
        "goodput_bps": 55e6,
        "forward_goodput_bps": 50e6,
        "reverse_goodput_bps": 5e6,
    }
    trials = [trial("a", n, limited_by="send_buffer" if n else None, **both) for n in range(3)]
    assert cells(render(stored(tmp_path, trials)), "a") == ["55.0", "50.0", "5.00", "send buffer (2 of 3)"]
    assert "limited by" not in render(stored(tmp_path, [trial("a", 0, **both)]))


def test_a_stored_budget_in_a_unit_that_is_now_refused_keeps_its_meaning(tmp_path):
    text = render(stored(tmp_path, rounds("a", 20_000), budget={"messages_per_s": "> 1m/s"}))
    assert "breaks the budget > 1M/s" in " ".join(text.split())
