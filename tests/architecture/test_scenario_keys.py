"""Every key of a case goes through one table, so that a new key or a new table is an addition."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import socklab
from socklab.scenario.keys import KEYS, OPTIONAL_TABLES, column_of
from socklab.scenario.stored_keys import setting_unit

PACKAGE = Path(socklab.__file__).parent

NEW_TABLE = """
from dataclasses import dataclass
from socklab.scenario.section import OptionalTable
from socklab.settings import kinds
from socklab.settings.host_and_link import COMMAND
from socklab.settings.declaration import setting
from socklab.settings.needs import NOTHING, RUNS
from socklab.settings.scopes import Scope

STARTED = Scope("with a command", lambda view: view["command"])

@dataclass(kw_only=True)
class Novel:
    command: str = setting("What it runs", COMMAND, filled="command", role="receiver", needs=RUNS)
    pause_ns: int = setting("A time", kinds.time("0s", "1s"), "1ms", STARTED, needs=NOTHING)
    careful: bool = setting("A flag that is on", kinds.TRUTH, True, needs=NOTHING)
    note: str = setting("It leaves the id alone", kinds.text(9), shapes=False, needs=NOTHING)
    steps: list = setting("Tables", kinds.Kind("a list of tables", list, takes_list=True), needs=NOTHING)

NOVEL = OptionalTable("novel", Novel)
"""

PROBE = """
import json, sys
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
sys.path.insert(0, sys.argv[1])
from socklab import InputError, Scenario
from socklab.runner.permission import actions
from socklab.store.schema import to_table

def outcome(keys):
    try:
        cases = Scenario(**keys).cases()
    except InputError as problem:
        return str(problem)
    return [
        {"name": c.name, "id": c.id, "row": c.columns(), "needs": actions([c]), "warnings": c.warnings}
        | {"types": {each.name: str(each.type) for each in to_table([dict.fromkeys(c.columns())]).schema}}
        for c in cases
    ]
print(json.dumps({name: outcome(keys) for name, keys in json.loads(sys.argv[2]).items()}))
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """What a copy of the package makes of some scenarios, once a table and a setting are added to it."""
    copy = tmp_path_factory.mktemp("extended") / "socklab"
    shutil.copytree(PACKAGE, copy)
    (copy / "scenario" / "novel.py").write_text(NEW_TABLE)
    edits = {
        "scenario/keys.py": (
            "\n\n\nclass Key(",
            "\nfrom socklab.scenario.novel import NOVEL\nOPTIONAL_TABLES += (NOVEL,)\n\n\nclass Key(",
        ),
        "settings/agents.py": (
            "    tos: int",
            '    knob: int = setting("New", kinds.count(0, 9), 3, needs=NOTHING)\n    tos: int',
        ),
    }
    for name, (old, new) in edits.items():
        (copy / name).write_text((copy / name).read_text("utf-8").replace(old, new), "utf-8")
    scenarios = {
        "plain": {},
        "knob": {"sweep": {"knob": [3, 4]}},
        "switched": {
            "novel": {"command": "go {n}", "pause": "2 ms"},
            "vars.n": 7,
            "sweep.novel": [False, True],
        },
        "careful": {"sweep": {"novel.careful": [True, False], "novel.note": ["a", "b"]}},
        "steps": {"sweep": {"novel.steps": [[{"weight": 1}], [{"weight": 2}]]}},
        "idle": {"novel.pause": "2ms"},
        "misplaced": {"careful": True},
    }
    command = [sys.executable, "-c", PROBE, str(copy.parent), json.dumps(scenarios)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_what_is_added_changes_no_id_until_it_is_used(extended):
    assert (
        extended["plain"][0]["id"] == extended["knob"][0]["id"] == "eb99f63e9b1a" != extended["knob"][1]["id"]
    )
    off, on = extended["switched"]
    assert off["id"] == socklab.Scenario(vars={"n": 7}).cases()[0].id != on["id"]
    ids = [case["id"] for case in extended["careful"]]
    assert ids[0] == ids[1] != ids[2] == ids[3]


def test_a_new_table_gets_its_switch_columns_permissions_and_messages(extended):
    off, on = extended["switched"]
    assert (off["name"], off["row"]["novel"], off["needs"]) == ("novel=false", False, {})
    assert (on["row"]["novel_command"], on["row"]["novel_pause_ns"]) == ("go {n}", 2_000_000)
    assert (on["needs"], on["warnings"]) == ({"commands": ["receiver: run as novel: go 7"]}, [])
    assert "novel" not in extended["plain"][0]["row"]
    assert "novel.pause: cannot act on any case that it is set for: it acts only with a" in extended["idle"]
    assert "move it into [novel]" in extended["misplaced"]


def test_a_new_kind_of_value_needs_only_its_parser(extended):
    one, other = extended["steps"]
    assert (one["row"]["novel_steps"], other["row"]["novel_steps"]) == ([{"weight": 1}], [{"weight": 2}])
    assert one["id"] != other["id"]


def test_a_new_column_has_its_type_even_where_it_is_empty(extended):
    types = extended["switched"][1]["types"]
    expected = {"knob": "int64", "novel": "bool", "novel_command": "string", "novel_pause_ns": "double"}
    assert {name: types[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("receiver.work", "ns"),
        ("stall_timeout_ns", "ns"),
        ("background_rate", "per_s"),
        ("link.rate", "bps"),
        ("link_loss", "ratio"),
        ("rdma_inline", "bytes"),
        ("threads", "number"),
        ("vars_size", "number"),
    ],
)
def test_a_setting_is_shown_in_the_unit_of_its_kind(name, unit):
    assert setting_unit(name) == unit


def test_no_two_keys_share_a_column():
    assert len({column_of(path) for path in KEYS}) == len(KEYS)


@pytest.mark.parametrize("name", ["layers", "parsing", "identity", "stored_keys", "validation", "expand"])
def test_the_general_code_knows_no_table_by_name(name):
    nodes = list(ast.walk(ast.parse((PACKAGE / "scenario" / f"{name}.py").read_text("utf-8"))))
    words = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    words |= {str(node.value).partition(".")[0] for node in nodes if isinstance(node, ast.Constant)}
    assert words & {table.name for table in OPTIONAL_TABLES} == set()
