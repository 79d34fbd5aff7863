"""Any host gets an agent: whatever its Python, its CPU, its login shell and its folders."""

import platform
import queue
import subprocess
import sys
from pathlib import Path

import pytest

from lab import tool
from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.access.posix import quote
from socklab.hosts.agent import launchers
from socklab.hosts.agent.channel import next_frame
from socklab.hosts.agent.launchers import standalone_file

AWKWARD = """it's "a" $(id) `id` \\ \\\\ !1 =x ~ * {a,b} # µ;"""


def facts_of(lab, name="a"):
    with open_hosts([name], lab.inventory) as hosts:
        return hosts[name].facts


def another_python():
    """An interpreter of another version: one on this machine, or else Debian's PyPy."""
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    for pattern in ("/usr/bin/python3.*[0-9]", f"{Path.home()}/.pyenv/versions/3.*/bin/python3.*[0-9]"):
        for python in sorted(Path("/").glob(pattern[1:])):
            if python.name != f"python{ours}":
                return python
    return tool("pypy3")


def test_the_agent_is_uploaded_once_and_replaced_when_damaged(ssh_lab):
    facts_of(ssh_lab)
    folder = ssh_lab.a.home / ".cache/socklab"
    (file,) = folder.iterdir()
    assert folder.stat().st_mode & 0o777 == file.stat().st_mode & 0o777 == 0o700
    content, inode = file.read_bytes(), file.stat().st_ino
    facts_of(ssh_lab)
    assert file.stat().st_ino == inode
    file.write_bytes(bytes(len(content)))
    facts_of(ssh_lab)
    assert list(folder.iterdir()) == [file]
    assert file.read_bytes() == content
    assert not list(ssh_lab.b.home.iterdir())


def test_a_host_with_no_python_and_only_the_basic_commands(bare_lab):
    bare_lab.add_host("a", python=None)
    facts = facts_of(bare_lab)
    assert facts["launcher"] == "standalone"
    assert "the host has no python3" in facts["launcher_reason"]
    bare_lab.configure("a", launcher="module")
    with pytest.raises(HostError, match=r"host a: no agent starts there\. module: the host has no python3"):
        facts_of(bare_lab)


def test_a_host_with_another_python(bare_lab):
    bare_lab.add_host("a", python=another_python())
    facts = facts_of(bare_lab)
    assert facts["launcher"] == "standalone"
    assert "the host has Python 3." in facts["launcher_reason"]


def test_a_host_where_the_module_does_not_load(bare_lab, monkeypatch, tmp_path):
    """As with an older C library: the Python fits, and the loader refuses the file."""
    unloadable = tmp_path / launchers.module_file().name
    unloadable.write_bytes(b"\x7fELF" + bytes(100))
    monkeypatch.setattr(launchers, "module_file", lambda: unloadable)
    bare_lab.add_host("a")
    facts = facts_of(bare_lab)
    assert facts["launcher"] == "standalone"
    assert "ImportError" in facts["launcher_reason"]


def test_a_host_with_another_cpu_is_told_how_to_get_an_agent(bare_lab):
    a = bare_lab.add_host("a", python=None)
    (a.bin / "uname").unlink()
    (a.bin / "uname").write_text("#!/bin/sh\necho Linux riscv64\n")
    (a.bin / "uname").chmod(0o755)
    with pytest.raises(HostError, match=r"make agent ARCH=riscv64.*agent = "):
        facts_of(bare_lab)
    bare_lab.configure("a", agent=standalone_file())
    assert facts_of(bare_lab)["arch"] == platform.machine()


@pytest.mark.parametrize("name", ["bash", "zsh", "tcsh", "fish", "mksh"])
def test_any_login_shell_with_an_awkward_folder(bare_lab, name):
    shell = tool(name)
    words = [AWKWARD, "", "=x", "-n", "a=b"]
    command = " ".join(["exec", *map(quote, ["printf", r"%s\n", *words])])
    shown = subprocess.run(
        [shell, "-c", command],
        capture_output=True,
        text=True,
        env={"HOME": str(bare_lab.folder), "PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"},
    )
    assert shown.stdout.splitlines() == words
    a = bare_lab.add_host("a", shell=shell, agent_dir=f"~/{AWKWARD}")
    assert facts_of(bare_lab)["launcher"] == "module"
    assert len(list((a.home / AWKWARD).iterdir())) == 1


@pytest.mark.parametrize(("option", "reason"), [("noexec", "is mounted noexec"), ("ro", "is not writable")])
def test_a_noexec_or_read_only_home(bare_lab, option, reason):
    bare_lab.add_host(
        "a", setup=f'mount -n -t tmpfs -o {option} none "$HOME"; mount -n -t tmpfs none /var/tmp'
    )
    facts = facts_of(bare_lab)
    assert (facts["launcher"], facts["agent_dir"]) == ("module", "/var/tmp/socklab-0")
    assert facts["agent_dir_reason"].endswith(reason)
    bare_lab.configure("a", agent_dir="~/here")
    with pytest.raises(HostError, match=f"here {reason}; set agent_dir"):
        facts_of(bare_lab)


def test_a_folder_that_others_could_change_is_not_used(bare_lab):
    a = bare_lab.add_host(
        "a", setup="mount -n -t tmpfs none /var/tmp; mkdir -m 777 /var/tmp/open /var/tmp/theirs"
    )
    a.run("chown", "65534", "/var/tmp/theirs")
    for folder, reason in (("open", "is writable by other users"), ("theirs", "belongs to another user")):
        bare_lab.configure("a", agent_dir=f"/var/tmp/{folder}")
        with pytest.raises(HostError, match=reason):
            facts_of(bare_lab)


def test_a_full_disk_leaves_no_partial_upload(bare_lab):
    a = bare_lab.add_host("a", setup='mount -n -t tmpfs -o size=64k none "$HOME"')
    with pytest.raises(HostError, match=r"No space left.*free some space"):
        facts_of(bare_lab)
    assert a.run("ls", "-A", a.home / ".cache/socklab") == ""


def test_an_account_without_a_shell(bare_lab):
    bare_lab.add_host("a", shell="/bin/false")
    with pytest.raises(HostError, match="the login works, but sh does not run there"):
        facts_of(bare_lab)


def test_a_prefix_wraps_the_agent(bare_lab):
    a, ip = bare_lab.add_host("a"), tool("ip", "iproute2")
    for command in ("netns add inner", "-n inner link set lo up", "-n inner address add 10.79.0.1/32 dev lo"):
        a.run(ip, *command.split())
    # env -i clears the environment, as sudo does.
    bare_lab.configure("a", prefix=f"env -i PATH=/usr/bin:/bin {ip} netns exec inner", address="10.79.0.1")
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        assert hosts["a"].facts["nic"] == "lo"
        inbox = queue.SimpleQueue()
        agent = hosts["a"].start_agent("sender", inbox, {"KEPT": "yes"})
        pid = next_frame(inbox, agent, "hello").head["pid"]
        assert "KEPT=yes" in a.run("cat", f"/proc/{pid}/environ")
        agent.close()
    bare_lab.configure("a", prefix=f"{ip} netns exec absent")
    with pytest.raises(HostError, match="Cannot open network namespace"):
        facts_of(bare_lab)


def test_a_home_that_the_prefix_cannot_read(bare_lab):
    """As for sudo on an NFS home with root_squash."""
    a = bare_lab.add_host("a", setup="mount -n -t tmpfs none /var/tmp")
    squash = ["unshare", "--mount", "sh", "-c", f'mount -n -t tmpfs none {a.home} && exec "$@"', "sh"]
    bare_lab.configure("a", prefix=squash)
    facts = facts_of(bare_lab)
    assert (facts["launcher"], facts["agent_dir"]) == ("module", "/var/tmp/socklab-0")
    assert facts["agent_dir_reason"].endswith("cannot be read under the prefix")
    bare_lab.configure("a", agent_dir="~/here")
    with pytest.raises(HostError, match="here cannot be read under the prefix; set agent_dir"):
        facts_of(bare_lab)


def test_hosts_that_share_a_folder_upload_side_by_side(bare_lab):
    """Their process ids are alike too. Each `cat` holds its upload open until both have begun."""
    shared, meeting = bare_lab.folder / "shared", bare_lab.folder / "meeting"
    meeting.mkdir()
    for name in "ab":
        cat = bare_lab.add_host(name, agent_dir=shared).bin / "cat"
        cat.write_text(
            f"#!/bin/sh\n: >{meeting}/{name}\n"
            f"until [ -e {meeting}/a ] && [ -e {meeting}/b ]; do sleep 0.01; done\n"
            f"ls {shared} >{meeting}/{name}.seen\n"
            f"until [ -e {meeting}/a.seen ] && [ -e {meeting}/b.seen ]; do sleep 0.01; done\nexec /bin/cat\n"
        )
        cat.chmod(0o755)
    with open_hosts("ab", bare_lab.inventory) as hosts:
        assert [host.facts["launcher_reason"] for host in hosts.values()] == [None, None]
    assert len((meeting / "a.seen").read_text().split()) == 2
    (uploaded,) = shared.iterdir()
    assert uploaded.read_bytes() == launchers.module_file().read_bytes()
