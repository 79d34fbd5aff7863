"""A workload is known by its name only in its own module."""

import ast
from pathlib import Path

import pytest

import socklab
from socklab.scenario.keys import AGENT_KEYS
from socklab.workloads import WORKLOADS

PACKAGE = Path(socklab.__file__).parent


def names_tested(source):
    """The names of workloads in comparisons and in the patterns of a match."""
    tests = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Compare | ast.MatchValue)]
    constants = (node for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant))
    return {node.value for node in constants} & WORKLOADS.keys()


def test_no_other_code_tests_the_name_of_a_workload():
    assert names_tested('x = w == "flood" or w in ("rpc", "other")') == {"flood", "rpc"}
    files = [file for file in PACKAGE.rglob("*.py") if "workloads" not in file.relative_to(PACKAGE).parts]
    assert len(files) > 100
    assert [file for file in files if names_tested(file.read_text())] == []


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_a_workload_names_only_settings_that_exist(workload):
    optional = {key for key, setting in AGENT_KEYS.items() if setting.by_workload}
    assert set(workload.settings) <= optional
    assert {*workload.conditions, *workload.defaults} <= AGENT_KEYS.keys() - optional | set(workload.settings)
