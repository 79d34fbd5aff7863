"""The report, as a browser shows it."""

import numpy as np
import pytest
from click.testing import CliRunner

import socklab
from browser import opened
from known_runs import LABELS, rounds, stored, trial
from planted import store_history
from socklab.api.reporting import MOST_IN_FULL
from socklab.cli import cli
from socklab.report.page import write_report

SCRIPT = LABELS[0]


def report(*arguments):
    return CliRunner().invoke(cli, ["report", *map(str, arguments)])


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """A run with every kind of problem, and markup in every text that a user or a host supplies."""
    warning = {"code": SCRIPT, "cause": SCRIPT, "remedy": SCRIPT}
    trials = [
        one for n, label in enumerate(LABELS) for one in rounds(label, 1000 * (n + 1), warnings=[warning])
    ]
    trials.append(trial("dead", 0, status="failed", reason=f"the receiver said {SCRIPT}"))
    about = {"description": SCRIPT, "tags": {SCRIPT: SCRIPT}, "command": f"socklab run '{SCRIPT}'"}
    hosts = {"hosts": {SCRIPT: {"kernel": "6.12", SCRIPT: SCRIPT}}, "placement": {"senders": [SCRIPT]}}
    out = tmp_path_factory.mktemp("runs")
    return stored(out, trials, f"</title>{SCRIPT}", budget={"rtt_p50": "< 6.5us"}, **about, **hosts)


def test_the_page_works_offline_at_laptop_and_phone_width(troubled, tmp_path):
    file = tmp_path / "report.html"
    assert report(troubled.folder, "-o", file).exit_code == 0
    with opened(file) as page:
        assert set(LABELS) <= set(page.locator("td").all_inner_texts())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        assert set(LABELS[1:]) <= set(page.locator(".ratios .name").all_inner_texts())
        marks = [".answer", ".ratios", "li.bad", "img", "h3:text('Round-trip')", "h3:text('Against')"]
        tops = [page.locator(mark).first.bounding_box()["y"] for mark in [*marks, "section > details"]]
        assert tops == sorted(tops)
        assert not page.locator("li.warn").first.is_visible()
        for summary in page.locator("summary").all():
            summary.click()
        assert page.locator("li.warn").first.is_visible()
        assert page.locator("pre").inner_text() == f"socklab run '{SCRIPT}'"


def test_markdown_has_the_failures_first_and_the_command_last(troubled, tmp_path):
    assert report(troubled.folder, "-o", tmp_path / "summary.md").exit_code == 0
    text = (tmp_path / "summary.md").read_text()
    marks = [
        "**failed**",
        "**budget broken**",
        "### Against",
        "### Round-trip",
        "### Warn",
        "| kernel | 6.12 |",
    ]
    places = [text.index(mark) for mark in marks]
    assert places == sorted(places)
    assert text.endswith(f"\n    socklab run '{SCRIPT}'\n")


def test_a_notebook_shows_tables_and_problems_as_text(troubled):
    html = socklab.load(troubled.folder)._repr_html_()
    assert "<script" not in html
    assert "the receiver said &lt;script&gt;" in html
    assert html.count("<table>") == 4


def test_a_history_shows_the_newest_run_of_each_scenario_and_lists_the_rest(tmp_path):
    folders = [stored(tmp_path, [trial("a", 0)], "often").folder for _ in range(MOST_IN_FULL)]
    stored(tmp_path, [trial("a", 0)], "once")
    assert report(tmp_path, "-o", tmp_path / "all.md").exit_code == 0
    full, listed = (tmp_path / "all.md").read_text().split("## Earlier runs")
    assert (full.count("## often"), full.count("## once")) == (1, 1)
    assert [f"{folder.name} |" in listed for folder in folders] == [True] * (MOST_IN_FULL - 1) + [False]


def test_a_history_opens_with_its_change_points(tmp_path):
    store_history(tmp_path, np.repeat([20_000.0] * 8 + [30_000.0] * 6, 3).reshape(14, 1, 3))
    assert report(tmp_path, "-o", tmp_path / "all.md").exit_code == 0
    opening = (tmp_path / "all.md").read_text().partition("## planted")[0]
    assert all(text in opening for text in ("2025-01-09", "20.0 µs → 30.0 µs", "1.50× slower", "worse"))
    assert opening.splitlines()[2].startswith(
        "There are 2 open regressions; for example, “case0” of “planted” became 1.50× slower in round trip "
        "p50 on 2025-01-09 (from 20.0 µs to 30.0 µs"
    )


def test_a_damaged_run_in_a_folder_is_reported_beside_the_others(tmp_path):
    stored(tmp_path, [trial("a", 0)], "whole")
    (stored(tmp_path, [trial("a", 0)], "harmed").folder / "trials.parquet").write_text("junk")
    result = report(tmp_path, "-o", tmp_path / "all.md")
    text = (tmp_path / "all.md").read_text()
    assert result.exit_code == 1
    assert "## whole" in text
    assert "harmed/trials.parquet is damaged" in text
    assert "harmed/trials.parquet is damaged" in result.stderr


def test_a_report_of_no_runs_is_still_a_page(tmp_path):
    write_report([], tmp_path / "empty.html", title="All hosts were down")
    assert "<h1>All hosts were down</h1>" in (tmp_path / "empty.html").read_text()


@pytest.mark.parametrize(
    ("name", "message"), [("x.docx", "End its name with .html"), ("file/x.md", "Cannot write")]
)
def test_an_output_that_cannot_be_written_is_explained(troubled, tmp_path, name, message):
    (tmp_path / "file").touch()
    result = report(troubled.folder, "-o", tmp_path / name)
    assert result.exit_code == 2
    assert message in result.stderr
