"""A trial knows its roles only as drivers, and one module decides about slices."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

import socklab
from socklab.drivers import Driver

PACKAGE = Path(socklab.__file__).parent
KINDS_OF_ROLE = {"program", "programs", "agents", "is_running", "is_direct", "tool", "launcher"}


def nodes(folder):
    for path in sorted((PACKAGE / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            yield path.relative_to(PACKAGE).as_posix(), node


def test_no_line_of_a_trial_asks_what_kind_of_role_it_has():
    asking = [
        f"{path}:{node.lineno}"
        for path, node in nodes("trial")
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr in KINDS_OF_ROLE
    ]
    assert asking == []


def test_no_line_of_a_trial_asks_its_case_what_plays_a_role():
    asking = [
        f"{path}:{node.lineno}"
        for path, node in nodes("trial")
        if isinstance(node, ast.Attribute | ast.Call)
        and ast.unparse(node).endswith(("case.client", "case.server", "case.value('tool')"))
    ]
    assert asking == []


@pytest.mark.parametrize("folder", ["trial", "runner"])
def test_no_kind_of_driver_is_imported_above_the_drivers(folder):
    modules = {node.module for _, node in nodes(folder) if isinstance(node, ast.ImportFrom)}
    drivers = {module for module in modules if module.startswith("socklab.drivers.")}
    assert drivers <= {"socklab.drivers.driver", "socklab.drivers.routing"}


@pytest.mark.parametrize("tool", ["iperf3", "sockperf"])
def test_a_tool_is_the_driver_of_its_name(tool):
    assert issubclass(import_module(f"socklab.drivers.{tool}").DRIVER, Driver)


@pytest.mark.parametrize("folder", ["trial", "runner", "drivers"])
def test_only_the_policy_reads_the_setting_slice(folder):
    reading = [
        f"{path}:{node.lineno}"
        for path, node in nodes(folder)
        if (isinstance(node, ast.Attribute) and node.attr == "slice")
        or (isinstance(node, ast.Subscript) and getattr(node.slice, "value", None) == "slice")
    ]
    assert reading == []


def test_the_runner_never_edits_a_result():
    def within_a_result(target):
        return any(getattr(each, "attr", None) in ("row", "roles", "edges") for each in ast.walk(target))

    editing = [
        f"{path}:{node.lineno}"
        for path, node in nodes("runner")
        if isinstance(getattr(node, "ctx", None), ast.Store) and within_a_result(node)
    ]
    assert editing == []
