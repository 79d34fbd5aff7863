"""Performance tests as pytest tests. pytest finds this module by its entry point.

It is loaded into every test run of every project that has socklab installed, so it imports nothing but
pytest, and has no hook that runs per test. The rest loads when a test first measures something.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable

    from socklab.api.runs import Run

_PATHS = {
    "hosts": ("FILE", "the inventory; each pytest-xdist worker takes one of its host pairs"),
    "out": ("DIR", "the folder of runs (default: results)"),
    "baseline": (
        "RUN_OR_DIR",
        "fail a test that is worse than this run, or than its latest run in this folder",
    ),
}
_REPEATABLE = {
    "sender": ("HOST", "where a sender runs"),
    "receiver": ("HOST", "where a receiver runs"),
    "set": ("KEY=VALUE", "fix a scenario key in every test"),
    "tag": ("KEY=VALUE", "store a tag with every run"),
    "allow": ("WHAT", "let scenarios change the hosts' settings, or run commands on them"),
    "history": ("RUN_OR_DIR", "learn the machine's drift from these runs only"),
    "metric": ("NAME", "a metric to report and to compare with the baseline run"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("socklab", "socket performance tests")
    for name, (metavar, text) in _PATHS.items():
        group.addoption(f"--socklab-{name}", metavar=metavar, help=text)
        parser.addini(f"socklab_{name}", f"as --socklab-{name}, relative to this file")
    for name, (metavar, text) in _REPEATABLE.items():
        group.addoption(
            f"--socklab-{name}", metavar=metavar, action="append", default=[], help=f"{text}; repeatable"
        )
    group.addoption("--socklab-backend", metavar="HOST", help="where the backend runs, if there is one")
    group.addoption("--socklab-proxy", metavar="HOST", help="where the proxy runs, if there is one")
    group.addoption(
        "--socklab-effect", metavar="SHARE", default="5%", help="the smallest regression that fails"
    )
    group.addoption(
        "--socklab-strict",
        action="store_true",
        help="fail on degraded and unsupported trials, and on undecided budgets",
    )
    group.addoption(
        "--socklab-require-verdict", action="store_true", help="fail on an undecided comparison or budget"
    )
    group.addoption(
        "--socklab-summary", metavar="FILE", help="write the outcome as Markdown for a pull request"
    )
    group.addoption("--socklab-collect", action="store_true", help="run scenario files (*.toml) as tests")
    parser.addini("socklab_scenarios", "patterns of scenario files to run as tests", type="args")


def _summarises(config: pytest.Config) -> bool:
    """A worker of pytest-xdist sees only a part of the session."""
    return bool(config.getoption("socklab_summary")) and not hasattr(config, "workerinput")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "socklab: a scenario file that runs as a test")
    if _summarises(config):
        from socklab.pytest_plugin import markdown_summary

        markdown_summary.begin(config)
    if config.getoption("socklab_collect") or config.getini("socklab_scenarios"):
        from socklab.pytest_plugin import collecting

        config.pluginmanager.register(collecting, "socklab-collecting")
    if any(
        config.getoption(f"socklab_{name}")
        for name in ("hosts", "baseline", "set", "tag", "metric", "history")
    ):
        from socklab.pytest_plugin.options import options_of

        options_of(config)  # a mistake on the command line is reported once, and before anything runs


def pytest_collection_finish(session: pytest.Session) -> None:
    """Only a session that uses socklab pays for the hook that keeps secrets out of its reports."""
    uses = (
        "socklab_run" in getattr(item, "fixturenames", ())
        or item.get_closest_marker("socklab")
        or hasattr(getattr(item, "module", None), "socklab")
        for item in session.items
    )
    name = f"{__name__}.report_secrets"
    if ("socklab.secrecy" in sys.modules or any(uses)) and not session.config.pluginmanager.has_plugin(name):
        session.config.pluginmanager.register(importlib.import_module(name), name)


@pytest.fixture
def socklab_run(request: pytest.FixtureRequest) -> Callable[..., Run]:
    """`socklab.run` on the hosts of this test session.

    The test is skipped if no case is supported. It fails if a trial fails, the scenario's budget is broken,
    or the run is worse than its baseline run. With `budget={"rtt_p99": "< 50us"}`, the run goes on until
    that is decided. `.require(rtt_p99="< 50us")` judges the rounds that have run, and adds none.
    """
    from socklab.pytest_plugin.measuring import Measurer

    return Measurer(request.node)


def _reports(terminal: pytest.TerminalReporter | None) -> list[Any]:
    """Those of the tests that measured something."""
    reports = (report for group in (terminal.stats.values() if terminal else ()) for report in group)
    return [report for report in reports if getattr(report, "socklab", None)]


def _compared_nothing(reports: list[Any]) -> bool:
    """A new test may lack a baseline run. If all tests lack one, the baseline is the wrong one."""
    return {entry["compared"] for report in reports for entry in report.socklab} == {False}


def pytest_sessionfinish(session: pytest.Session) -> None:
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    if in_vain := session.exitstatus == pytest.ExitCode.OK and _compared_nothing(_reports(terminal)):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
    if _summarises(session.config):
        from socklab.pytest_plugin.markdown_summary import summary, write

        reports = [each for group in (terminal.stats.values() if terminal else ()) for each in group]
        reports = [each for each in reports if isinstance(each, pytest.TestReport | pytest.CollectReport)]
        write(session.config, summary(session.exitstatus, reports, compared_nothing=in_vain))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if measured := _reports(terminalreporter):
        from socklab.pytest_plugin.session_summary import NOTHING_COMPARED, write_summary

        write_summary(terminalreporter, measured)
        if _compared_nothing(measured):
            terminalreporter.write_line(NOTHING_COMPARED, red=True)
