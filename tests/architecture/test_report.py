"""`report` only renders, and a run's files have one reader."""

import ast
from pathlib import Path

import socklab

PACKAGE = Path(socklab.__file__).parent


def nodes(*folders):
    files = [file for folder in folders for file in sorted((PACKAGE / folder).rglob("*.py"))]
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            yield file.relative_to(PACKAGE).as_posix(), node


def importers(modules, *folders):
    found = set()
    for file, node in nodes(*folders):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        names += [node.module or ""] if isinstance(node, ast.ImportFrom) else []
        if any(f"{name}.".startswith(f"{module}.") for name in names for module in modules):
            found.add(file)
    return found


def test_report_opens_no_run_and_leaves_intervals_to_analysis():
    calls = {(file, ast.unparse(node.func)) for file, node in nodes("report") if isinstance(node, ast.Call)}
    assert {file for file, name in calls if name in ("StoredRun.open", "run_folders")} == set()
    assert importers(["scipy"], "report") == set()


def test_one_module_reads_the_tables_and_one_writes_them():
    assert importers(["pyarrow.parquet"], ".") == {"store/stored.py", "store/writer.py"}


def test_reading_a_run_needs_no_second_process_and_leaves_the_garbage_collector_alone():
    assert (
        importers(["gc", "pickle", "subprocess", "multiprocessing"], "report", "results", "store", "cli")
        == set()
    )
