"""Scenario files as tests. pytest gets these hooks only when asked to collect such files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from socklab.errors import Error, InputError

# What tells a scenario from the other TOML files of a project. An inventory has none of these.
_SCENARIO_KEYS = {
    "workload",
    "transport",
    "size",
    "duration",
    "count",
    "repetitions",
    "sweep",
    "case",
    "budget",
}


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() != ".toml":
        return None
    named = parent.session.isinitpath(file_path)
    wanted = any(map(file_path.match, parent.config.getini("socklab_scenarios")))
    if parent.config.getoption("socklab_collect"):
        wanted = wanted or named or _may_be_scenario(file_path)
    if not wanted or (not named and _is_in_stored_run(file_path)):
        return None
    return ScenarioFile.from_parent(parent, path=file_path)


def _is_in_stored_run(path: Path) -> bool:
    """A run keeps a copy of its scenario. Collecting those would add tests with every session."""
    from socklab.runner.plan import SCENARIO_COPY
    from socklab.store.folder import MANIFEST

    return path.name == SCENARIO_COPY and path.with_name(MANIFEST).is_file()


def _may_be_scenario(path: Path) -> bool:
    from socklab.scenario.toml_files import read_toml
    from socklab.settings.kinds import word

    try:
        return not _SCENARIO_KEYS.isdisjoint(map(word, read_toml(path)))
    except InputError:
        return True  # a scenario with a syntax error must fail, and not vanish from the suite


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        item = ScenarioTest.from_parent(self, name=self.path.stem)
        item.add_marker("socklab")
        yield item


class ScenarioTest(pytest.Item):
    """Passes if no trial fails and the file's [budget] is met."""

    def runtest(self) -> None:
        from socklab.pytest_plugin.measuring import Measurer

        Measurer(self)(self.path)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Error):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"scenario {self.name}"
