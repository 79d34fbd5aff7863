import re
import tomllib
from pathlib import Path

import pytest

import socklab
from release import reference
from socklab.scenario.loading import shipped
from socklab.scenario.toml_files import parse_toml

ROOT = Path(__file__).resolve().parents[2]
GUIDE = (ROOT / "docs" / "scenarios.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run `make reference`"


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_of_the_scenario_guide_is_a_scenario(example):
    assert not [case.warnings for case in socklab.Scenario(**parse_toml(example)).cases() if case.warnings]


def test_every_scenario_is_installed_and_in_the_guide():
    assert set(shipped()) == {path.stem for path in (ROOT / "scenarios").glob("*.toml")}
    assert [name for name in shipped() if f"`{name}`" not in GUIDE] == []


def test_the_version_is_the_packages():
    assert socklab.__version__ == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
