"""Paths and command lines for Windows. These need no Wine, and so run with the other tests."""

import ast
from pathlib import Path

import pytest

import socklab
from socklab.errors import HostError
from socklab.hosts.access.ssh.windows import cmd_line, powershell_line, sftp_path, windows_path


@pytest.mark.parametrize(
    "path", [r"C:\Users\x\lab", "C:/Users/x/lab/", "/C:/Users/x/lab", r"~\lab", "~/lab", "lab"]
)
def test_every_way_to_write_a_folder_gives_one_path(path):
    assert windows_path(path, r"C:\Users\x") == r"C:\Users\x\lab"
    assert sftp_path(windows_path(path, r"C:\Users\x")) == "/C:/Users/x/lab"


@pytest.mark.parametrize("path", [r"\\server\share\lab", "D:lab"])
def test_a_folder_off_the_local_drives_is_refused(path):
    with pytest.raises(HostError, match="agent_dir"):
        windows_path(path, r"C:\Users\x")


def test_words_stay_words():
    argv, env = ["C:\\a b&c\\O'N\u2019.exe", "--id=$x"], {"A": "1 & 2"}
    assert cmd_line(argv, env) == 'set "A=1 & 2" && "C:\\a b&c\\O\'N\u2019.exe" "--id=$x"'
    assert "$env:A = '1 & 2'; & 'C:\\a b&c\\O''N\u2019\u2019.exe' '--id=$x';" in powershell_line(argv, env)


@pytest.mark.parametrize("line", [cmd_line, powershell_line])
@pytest.mark.parametrize("word", ['a"b', "a\nb", "a\\"])
def test_a_word_that_cannot_be_passed_on_is_refused(line, word):
    with pytest.raises(HostError, match="cannot pass on"):
        line(["agent.exe", word], {})


def test_no_module_imports_a_unix_only_one_at_load():
    unix = {"fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"}
    imported = {
        (name, file.name)
        for file in Path(socklab.__file__).parent.rglob("*.py")
        for node in ast.parse(file.read_text()).body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in (getattr(node, "module", None), *(alias.name for alias in node.names))
    }
    assert ("paramiko", "windows.py") in imported
    assert [pair for pair in imported if pair[0] in unix] == []
