"""Removes secrets from pytest's reports, whose tracebacks quote a test's source and its variables."""

import functools
from collections.abc import Generator

import pytest

from socklab.secrecy.scrubbing import PIECE, Scrubber
from socklab.secrecy.values import SEEN

_scrubber = functools.lru_cache(1)(Scrubber)


def pytest_runtest_logstart() -> None:
    """A short secret such as "1" occurs by chance, so it is hidden only from the test that uses it."""
    SEEN.difference_update([secret for secret in SEEN if len(secret) < PIECE])


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not (SEEN and (report.longrepr or report.sections)):
        return report
    scrub = _scrubber(frozenset(SEEN))
    report.sections = [(title, scrub(text)) for title, text in report.sections]
    if isinstance(report.longrepr, tuple):  # the place of a skip, and its reason
        report.longrepr = (*report.longrepr[:2], scrub(report.longrepr[2]))
    elif report.longrepr and (text := scrub(str(report.longrepr))) != str(report.longrepr):
        report.longrepr = text
    return report
