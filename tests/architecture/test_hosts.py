"""The rules that keep hosts/ and the agent in shape."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "harness/socklab"


def files_with(pattern, folder=PACKAGE, names="*.py"):
    found = (file for file in folder.rglob(names) if re.search(pattern, file.read_text(encoding="utf-8")))
    return sorted(file.relative_to(folder).as_posix() for file in found)


def test_only_commands_and_undo_know_the_supervisor_of_commands():
    assert files_with(r"\bsupervised\(|kill_tree") == ["hosts/commands.py", "hosts/undo.py"]


def test_only_one_module_chooses_a_port_or_reads_the_tables_of_sockets():
    assert files_with(r"\b20000, 32768\b|/proc/self/net/(\{protocol|tcp|udp)") == ["hosts/ports.py"]


def test_the_rest_of_socklab_does_not_know_how_a_host_is_reached():
    outside = [name for name in files_with(r"hosts\.access\.ssh|import paramiko") if "/access/" not in name]
    assert outside == []


def test_parsing_facts_reaches_no_host():
    assert files_with(r"socklab\.hosts\.(access|agent|host|commands)\b", PACKAGE / "hosts/facts") == []


def test_one_client_keeps_the_window_of_requests_and_one_class_records_replies():
    loops = ROOT / "native/workloads"
    assert files_with(r"void issue\(|Nanos collect\(", loops, "*.?pp") == ["requests.hpp"]
    assert files_with(r"counters_?\.samples\.next\(", loops, "*.?pp") == ["round_trips.hpp"]
