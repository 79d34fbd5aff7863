"""Code decides by a finding's code and severity, one module sets a status, and every check is on one list."""

import ast
import importlib
from pathlib import Path

import pytest

import socklab
from socklab.checks import CHECKS

PACKAGE = Path(socklab.__file__).parent
WORDS = ("reason", "cause", "remedy")
OUTCOME = ("status", "reason", "warnings", "findings")
SEARCHES = ("startswith", "endswith", "find", "count", "replace", "search", "match", "fullmatch")


def files_with(offends):
    files = {
        str(file.relative_to(PACKAGE)): file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py")
    }
    assert len(files) > 100
    return sorted(name for name, source in files.items() if any(map(offends, ast.walk(ast.parse(source)))))


def is_key(node, keys):
    return isinstance(node, ast.Constant) and node.value in keys


def is_words(node):
    """Whether it is the text of a finding or of a row's reason."""
    match node:
        case ast.Attribute(attr=name) | ast.Name(id=name):
            return name in WORDS
        case ast.Subscript(slice=key) | ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]):
            return is_key(key, WORDS)
        case ast.BoolOp(values=values):
            return any(map(is_words, values))
    return False


def reads_words(node):
    match node:
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[within]):
            return is_words(within)
        case ast.Call(func=ast.Attribute(value=text, attr=method), args=arguments) if method in SEARCHES:
            is_pattern = isinstance(text, ast.Name) and text.id == "re"
            return any(map(is_words, arguments)) if is_pattern else is_words(text)
    return False


def sets_outcome(node):
    match node:
        case ast.Subscript(ctx=ast.Store(), value=ast.Name(id="row") | ast.Attribute(attr="row"), slice=key):
            return is_key(key, OUTCOME)
        case ast.Dict(keys=keys):
            return all(any(is_key(key, [name]) for key in keys) for name in ("status", "findings"))
    return False


@pytest.mark.parametrize(
    ("rule", "source"),
    [
        (reads_words, '"refused" in finding.cause'),
        (reads_words, 'each["cause"] in (row.get("reason") or "")'),
        (reads_words, 'row["reason"].startswith("background")'),
        (reads_words, 're.search("signal 9", reason)'),
        (sets_outcome, 'trial.row["status"] = "failed"'),
        (sets_outcome, 'row |= {"status": "ok", "findings": []}'),
    ],
)
def test_the_rules_see_what_breaks_them(rule, source):
    assert any(map(rule, ast.walk(ast.parse(source))))


def test_only_the_reader_of_older_runs_looks_into_a_message():
    assert files_with(reads_words) == ["results/findings.py"]


def test_only_the_builder_sets_a_status():
    assert files_with(sets_outcome) == ["builder.py"]


def test_every_check_is_on_the_list():
    assert sorted(CHECKS) == sorted(
        {file.stem for file in PACKAGE.glob("checks/*.py")} - {"__init__", "subjects"}
    )
    for name in CHECKS:
        assert {"check_traffic", "check_result", "check_step"} & vars(
            importlib.import_module(f"socklab.checks.{name}")
        ).keys()
