import subprocess
import sys
from pathlib import Path

import pytest

from socklab import InputError, Scenario
from socklab.scenario.loading import load_scenario, shipped
from socklab.scenario.toml_files import MAX_FILE_BYTES
from socklab.scenario.writing import read_assignment, to_assignment, to_toml

CLEAN = """workload = "pingpong"
work = "5 µs"
fast_path = true

[sweep]
wait = ["block", "spin"]

[receiver]
cpus = [1]
"""


def columns(scenario):
    return [case.columns() for case in scenario.cases()]


@pytest.fixture
def load(tmp_path):
    def from_content(content):
        path = tmp_path / "mine.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_scenario(path)

    return from_content


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        f"\ufeff{CLEAN}".encode("utf-32-be"),
        f"{CLEAN}\x1a",
        f"{CLEAN}\x1a".encode("utf-16"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"```toml\n{CLEAN}```\n",
        CLEAN.replace("spin", "ｓｐｉｎ"),
        CLEAN.upper().replace("\u039c", "µ"),
        CLEAN.replace(" = ", "\u00a0= "),
        CLEAN.replace('"pingpong"', "“ Ping-Pong ”"),
        CLEAN.replace("fast_path", '" Fast-Path "'),
        CLEAN.replace("[receiver]\ncpus = [1]", '[Receiver]\ncpus = "1"'),
        "receiver.cpus = 1\n" + CLEAN.partition("[receiver]")[0],
    ],
    ids=range(21),
)
def test_every_form_of_a_file_gives_the_same_cases(load, content):
    assert columns(load(content)) == columns(load(CLEAN))


def test_correcting_a_file_leaves_its_text_alone(load):
    assert load('verify = True\n[[case]]\nlabel = "“True”"').cases()[0].name == "“True”"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("sise = 64", ["sise", "unknown key", "'size'"]),
        ("[receiver]\nwiat = 'spin'", ["receiver.wiat", "'wait'"]),
        ("transport = 'tpc'", ["transport", "'tcp'"]),
        ("size = 64 KiB", ["line 1", 'size = "64 KiB"']),
        ("size = 64\nsize = 65", ["line 2", "once"]),
        ("size = 64\nSize = 65", ["size", "twice"]),
        ("size = [64, 128]", ["size", "[sweep]"]),
        ("[receiver]\nduration = 1", ["receiver.duration", "to the top level"]),
        ("calls = 2", ["calls", "into [backend]"]),
        ("[sweep]\nsize = []", ["sweep.size", "list of values"]),
        ("[sweep]\nsize = [1024, '1 KiB']", ["sweep.size", "twice"]),
        ("[[case]]\n[[case]]\nsize = '64K'", ["case[2].size", "65536"]),
        ("sender = 'lab-a'", ["sender", "not a table"]),
        ("work = '5 µs'".encode("cp1252"), ["line 1", "UTF-8"]),
        (CLEAN.encode("utf-16")[:-1], ["line 9", "save the file as UTF-8"]),
        ("# nothing", ["no settings"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(load, content, told):
    with pytest.raises(InputError) as refusal:
        load(content)
    assert [part for part in ["mine.toml", *told] if part not in str(refusal.value)] == []


def test_input_past_a_limit_is_refused_within_little_memory_and_cpu_time(tmp_path):
    thousand = list(range(16, 1016))
    hostile = {
        "1,000,000,000 cases": f"[sweep]\nsize = {thousand}\ncount = {thousand}\nport = {thousand}",
        "16 MiB": 'size = "40 GiB"',
        "256 KiB": "#" * (MAX_FILE_BYTES + 1),
        "levels deep": "a = " + "[" * 100_000,
        "nested more": "a" + ".a" * 100_000 + " = 1",
        "16 levels": "[a" + '."a"' * 50_000 + "]",
        "digits": "size = " + "9" * 100_000,
        "not valid TOML": "a = " + '"""' + '\\"' * 100_000,
        "valid TOML": "a = " + "“" * 80_000,
        "1,000,000": f"repetitions = 10000\n[sweep]\nsize = {thousand}",
    }
    paths = [tmp_path / f"{number}.toml" for number in range(len(hostile))]
    for path, content in zip(paths, hostile.values(), strict=True):
        path.write_text(content)
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from socklab import InputError
from socklab.scenario.loading import load_scenario
for path in sys.argv[1:]:
    try:
        load_scenario(path)
    except InputError as refusal:
        print(refusal)
"""
    done = subprocess.run([sys.executable, "-c", script, *paths, "/dev/zero"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for cause, line in zip([*hostile, "256 KiB"], done.stdout.splitlines(), strict=True):
        assert cause in line


def test_a_name_that_is_nothing_gets_the_nearest_shipped_one():
    with pytest.raises(InputError, match="'quickstart'"):
        load_scenario("quikstart")


@pytest.mark.parametrize("name", shipped())
def test_the_copy_that_a_run_keeps_reads_back_the_same(load, name):
    original = load_scenario(name)
    copy = load(to_toml(original.model_dump(exclude_none=True)))
    assert copy.model_dump() == original.model_dump()
    assert [case.reference for case in copy.cases()] == [case.reference for case in original.cases()]
    assert not [case.warnings for case in copy.cases() if case.warnings]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("size", "1 KiB"),
        ("verify", True),
        ("cpus", [0, 1]),
        ("receiver", {"wait": "spin"}),
        ("name", '[x] "é"'),
        ("name", Path("from a path")),
        ("cpus", range(2)),
        ("receiver", {"cpus": [0, 1], "wait": None}),
        ("sweep", {"size": range(64, 66), "receiver.cpus": [[0], [0, 1]]}),
        ("case", [{"label": "a, ]", "cpus": (0, 1)}, {"label": "b", "reference": [{"source": "c"}]}]),
        ("description", "[two,\n] lines"),
    ],
)
def test_an_override_survives_the_command_line(key, value):
    assignment = to_assignment(key, value)
    assert "\n" not in assignment
    read = dict([read_assignment(assignment)])
    assert Scenario(**read).model_dump() == Scenario(**{key: value}).model_dump()


def test_a_list_of_words_needs_no_quotes_on_the_command_line():
    assert read_assignment("sweep.wait=[block, spin]") == ("sweep.wait", ["block", "spin"])


@pytest.mark.parametrize("keys", [{"protocol": "tcp"}, {"engine": "packet"}, {"baseline": "zzz"}])
def test_nothing_is_suggested_where_nothing_is_near(keys):
    with pytest.raises(InputError) as refusal:
        Scenario(sweep={"size": list(range(64, 80))}, **keys)
    assert "nearest" not in str(refusal.value) and "did you mean" not in str(refusal.value)
