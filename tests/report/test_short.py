"""What `socklab run` and `socklab show` print without `--all`."""

import re
from itertools import count, product

import pytest
from click.testing import CliRunner

from known_runs import of_scenario, rounds, spread, stored, trial
from socklab.cli import cli

#: `run` adds an empty line, the folder and the plot.
ADDED_BY_RUN = 3


def show(run, *options):
    done = CliRunner().invoke(cli, ["show", str(run.folder), *options], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def flat(text):
    return " ".join(text.split())


def table_rows(text):
    """The cells of each row below the first rule."""
    lines = re.split(r"\n-[- ]+\n", text)[1].split("\n\n")[0].splitlines()
    return [cells for line in lines if len(cells := re.split(r"\s{2,}", line)) > 1]


def warned(*codes):
    return [{"code": code, "cause": f"the cause of {code.upper()}", "remedy": ""} for code in codes]


def sweep(out, names, special=None, **manifest):
    """Each case is 10% slower than the one before. The baseline is the 21st."""
    trials = [
        one
        for n, name in enumerate(names)
        for one in rounds(name, 1000 * 1.1**n, **(special or {}).get(n, {}))
    ]
    return stored(out, trials, baseline=names[20], **manifest)


def test_quickstart_prints_at_most_35_lines(tmp_path):
    factors = (1.3**place for place in count())
    usual = warned("cpu_shared_kernel", "cpu_spinning", "samples_capped", "steal", "other_load", "drift")
    run = of_scenario(
        tmp_path, "quickstart", lambda _: {"mean_ns": 30_000 / next(factors), "warnings": usual}
    )
    text = show(run)
    assert len(text.splitlines()) + ADDED_BY_RUN <= 35
    assert [row[0] for row in table_rows(text)] == run.cases[::-1]
    assert len(re.findall(r"(?m)^-[- ]+$", text)) == 1
    everything = show(run, "--all")
    assert "warning samples_capped" in everything and "round by round" in everything


@pytest.mark.parametrize("tail", ["", " engine=uring nodelay=false send_buffer=256KiB"])
def test_a_sweep_of_64_cases_prints_its_best_and_worst_in_at_most_50_lines(tmp_path, tail):
    settings = product(["tcp", "udp"], ["block", "spin"], range(64, 80))
    names = [f"transport={a} wait={b} size={c}{tail}" for a, b, c in settings]
    batch = {n: {"baseline_figures": {"rtt_p50_ns": 6700}} for n in range(32, 64)}
    run = sweep(tmp_path, names, batch, budget={"rtt_p50": "< 2us"})
    text = show(run)
    assert len(text.splitlines()) + ADDED_BY_RUN <= 50
    assert max(map(len, text.splitlines())) <= 100
    shown = [row[0] for row in table_rows(text) if row[0]]
    assert names[0].startswith(shown[0]) and names[-1].startswith(shown[-1])
    assert any(names[20].startswith(name) for name in shown)
    assert "of 64 cases" in text and "with 95% intervals" in text
    assert "budget broken: " in text and "is broken by 56 cases" in flat(text)


def test_the_answer_the_picture_and_the_table_show_one_ratio(tmp_path):
    """The trials differ, so that the typical trial and all messages together would give two ratios."""
    fast = [
        trial("b", n, spread(mean, size)) for n, (mean, size) in enumerate([(900, 9000), (1100, 500)] * 3)
    ]
    text = show(stored(tmp_path, [*rounds("a", 8000, 6), *fast, *rounds("c", 4000, 6)]))
    in_answer = re.search(r"([\d.]+)× faster than", flat(text))[1]
    in_picture = re.search(r"\n  b .* ([\d.]+)× faster", text)[1]
    best, _, baseline = table_rows(text)
    assert (best[0], best[-1], in_picture) == ("b", f"{in_answer}× faster", in_answer)
    assert float(baseline[2]) / float(best[2]) == pytest.approx(float(in_answer), rel=0.005)


def test_a_ratio_to_a_baseline_that_was_measured_again_has_its_figures_beside_it(tmp_path):
    again = rounds("b", 2000, baseline_figures={"rtt_p50_ns": 6000})
    best, other, _ = table_rows(show(stored(tmp_path, [*rounds("a", 8000), *again, *rounds("c", 4000)])))
    assert (best[-2], other[-2:]) == ("3.00× faster", ["2.00× faster", "-"])
    assert [*map(float, re.findall(r"([\d.]+) µs", best[-1]))] == pytest.approx([2, 6], rel=0.005)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"errors": 4111}, "12,333"),
        ({"misses": 4111}, "12,333"),
        ({"fairness": 0.512, "flows": 4}, "0.512"),
        ({"receiver_saturation_percent": 98}, "server 98%"),
        ({"status": "failed", "reason": "it died"}, "failed (c11): it died."),
        ({"status": "degraded", "reason": "2 were lost"}, "degraded (c11): 2 were lost."),
        ({"warnings": warned("unheard_of")}, "warning (c11): the cause of UNHEARD_OF."),
    ],
)
def test_trouble_in_the_middle_of_a_large_sweep_still_shows(tmp_path, row, words):
    text = show(sweep(tmp_path, [f"c{n}" for n in range(24)], special={11: row}))
    assert any(words in line and "c11" in line for line in text.splitlines())
    assert "c12" not in text


def test_a_study_shows_all_its_cases(tmp_path):
    run = of_scenario(tmp_path, "udp-server-designs", lambda case: {"messages_per_s": 1000 + len(case.name)})
    assert sorted(row[0] for row in table_rows(show(run))) == sorted(run.cases)


def test_the_cases_of_each_baseline_stay_together(tmp_path):
    means = {"a": 4000, "b": 2000, "c": 9000, "d": 1000}
    trials = [one for case, mean in means.items() for one in rounds(case, mean)]
    run = stored(tmp_path, trials, about={"c": {"baseline": "c"}, "d": {"baseline": "c"}})
    assert [row[0] for row in table_rows(show(run))] == ["b", "a", "d", "c"]


def test_a_search_prints_its_capacities_with_the_highest_first(tmp_path):
    found = [{"case": f"c{n}", "capacity_per_s": 1000 * (n + 1), "steps": []} for n in range(64)]
    text = show(stored(tmp_path, [trial("a", 0), trial("b", 0, misses=7)], search=found))
    assert len(text.splitlines()) + ADDED_BY_RUN <= 50
    assert [table_rows(text)[place][0] for place in (0, -1)] == ["c63", "c0"]
    assert "the one with the most misses" in text


@pytest.mark.parametrize(
    ("means_ns", "noisy", "said"),
    [([2000] * 3, 1, False), ([2000] * 3, 2, True), ([2000, 8000, 4000], 1, True)],
    ids=["decided", "most trials", "inconclusive"],
)
def test_noise_is_said_in_words_where_it_bears_on_the_answer(tmp_path, means_ns, noisy, said):
    own = [
        trial("b", n, spread(mean), warnings=warned("other_load") * (n < noisy))
        for n, mean in enumerate(means_ns)
    ]
    text = flat(show(stored(tmp_path, [*rounds("a", 4000, warnings=warned("samples_capped")), *own])))
    assert ("other programs used the same CPUs" in text, "All 6 trials are ok" in text) == (said, not said)
    assert "other_load" not in text and "samples_capped" not in text.lower()
