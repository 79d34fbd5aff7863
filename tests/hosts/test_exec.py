"""Hosts that an `exec` command reaches. Here it is nsenter, and test_containers.py has real containers."""

import subprocess

import pytest

import socklab
from lab import SOCKLAB, wait_until
from socklab.errors import HostError, InputError
from socklab.hosts import open_hosts
from socklab.hosts.access.exec_command import ExecConnection
from socklab.hosts.access.process import complete
from socklab.hosts.addresses import default_addresses
from socklab.hosts.commands import lease
from socklab.scenario.inventory import load_inventory

BRIEF = {"workload": "pingpong", "count": 200, "warmup": 0, "repetitions": 1, "progress": False}

# The command's input never ends, and the command outlives this wrapper, as with a lost client of a daemon.
NEVER_ENDING = """#!/bin/sh
mkfifo "$0.$$" && exec 3<>"$0.$$" 4<&0 && rm "$0.$$"
cat <&4 >&3 2>/dev/null &
exec setsid --fork --wait "$@" <&3 3>&- 4<&-
"""


def script(lab, text):
    (file := lab.folder / "wrapper").write_text(text)
    file.chmod(0o755)
    return str(file)


def through_exec(lab, *wrapper, **entry):
    for host in lab.hosts.values():
        keys = {"exec": [*wrapper, *host.enter()], "agent_dir": host.home / "agents"}
        lab.configure(host.name, ssh=None, launcher="standalone", **keys | entry)


def entry_of(tmp_path, text, name="a"):
    (file := tmp_path / "hosts.toml").write_text(f"[hosts.{name}]\n{text}\n")
    return load_inventory(file).host(name)


def test_exec_is_a_line_or_a_list_and_starts_on_this_machine_or_the_ssh_host(tmp_path):
    line = entry_of(tmp_path, "exec = \"kubectl exec -i 'pod a' --\"\nagent_dir = '/work'")
    assert (line.ssh, line.exec, line.is_local) == ("local", ("kubectl", "exec", "-i", "pod a", "--"), False)
    remote = entry_of(tmp_path, 'ssh = "node"\nexec = ["./enter", "a b"]')
    assert (remote.ssh, remote.exec) == ("node", ("./enter", "a b"))
    (tmp_path / "enter").touch()
    assert entry_of(tmp_path, 'exec = "./enter a"').exec == (str(tmp_path / "enter"), "a")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a", 'exec = " "', "hosts.a.exec: is empty"),
        ("a", "exec = 5", "hosts.a.exec: 5 is not text"),
        ("a", 'exec = "podman \'exec"', "hosts.a.exec: No closing quotation"),
        ("a", 'exec = "./absent"', "hosts.a.exec: there is no file"),
        ("a", 'exec = "env"\nclient = "system"', "hosts.a.client: has no effect"),
        ("local", 'exec = "env"', "the name local means this machine"),
    ],
)
def test_a_wrong_exec_is_refused(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        entry_of(tmp_path, text, name)


@pytest.mark.parametrize(
    ("own", "chosen"),
    [
        (["127.0.0.1", "169.254.1.1", "10.0.0.1", "10.0.0.1", "fe80" + "0" * 27 + "1"], ("10.0.0.1",)),
        (["fd77" + "0" * 27 + "1", "0" * 31 + "1", "10.0.0.1"], ("10.0.0.1", "fd77::1")),
        (["10.0.0.1", "fd77" + "0" * 27 + "1", "fd77" + "0" * 27 + "2"], ("10.0.0.1",)),
        (["127.0.0.1"], ("127.0.0.1", "::1")),
    ],
)
def test_the_default_address_is_the_only_one_that_others_can_reach(own, chosen):
    assert default_addresses(own) == chosen


def test_several_addresses_are_named_and_none_is_guessed(lab):
    through_exec(lab, address=None)
    message = r"several addresses \(10.77.0.1, 10.78.0.1, .*set address"
    with pytest.raises(HostError, match=message), open_hosts(["a"], lab.inventory):
        pass


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ('exec "$@" </dev/null', "does not pass input and output on"),
        ('exec script -qec "$(printf "\'%s\' " "$@")" /dev/null', "gives it a terminal"),
        ("echo no such container >&2; exit 125", r"cannot run sh \(no such container\)"),
        ('case "$*" in *chmod*) head -c 9999 | "$@" ;; *) exec "$@" ;; esac', "damaged or cut short"),
        ('case "$*" in *chmod*) tr a b | "$@" ;; *) exec "$@" ;; esac', "damaged or cut short"),
    ],
    ids=["no input", "terminal", "not running", "cut short", "altered"],
)
def test_a_command_that_cannot_carry_the_agent_is_named(bare_lab, wrapper, message):
    host = bare_lab.add_host("a")
    through_exec(bare_lab, script(bare_lab, f"#!/bin/sh\n{wrapper}\n"))
    with pytest.raises(HostError, match=message), open_hosts(["a"], bare_lab.inventory):
        pass
    assert list(host.home.glob("agents/*")) == []


def test_a_script_whose_child_hangs_is_given_up_at_the_deadline():
    connection = ExecConnection(["sh", "-c", "sleep 900; :"], None)
    assert complete(connection.start(["true"], brief=True), timeout_s=0.1).errors == "no answer within 0.1 s"


def test_without_a_checksum_program_the_agent_is_read_back_and_a_damaged_one_is_replaced(bare_lab):
    host = bare_lab.add_host("a", python=None)
    bare_lab.configure("a", ssh="lab-a", exec="env")
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        assert hosts["a"].run("command -v sha256sum head", timeout_s=60).output == ""
    (file,) = host.home.glob(".cache/socklab/socklab-agent-*")
    whole = file.read_bytes()
    file.unlink()
    file.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    file.chmod(0o700)
    with open_hosts(["a"], bare_lab.inventory):
        assert file.read_bytes() == whole


def test_with_ssh_the_command_runs_there_and_finds_the_only_address(lab):
    for words in (
        "netns add inner",
        "link add outer type veth peer name eth0 netns inner",
        "-n inner address add 10.79.0.2/24 dev eth0",
        "-n inner link set eth0 up",
        "address add 10.79.0.1/24 dev outer",
        "link set outer up",
    ):
        lab.a.run("ip", *words.split())
    lab.configure("a", address="10.79.0.1")
    lab.configure("b", ssh="lab-a", exec="ip netns exec inner", address=None)
    run = socklab.run(**BRIEF | lab.placement)
    facts = run.manifest["hosts"]["b"]
    assert (facts["address"], facts["nic"], facts["exec"]) == ("10.79.0.2", "eth0", "ip")
    assert list(run.trials.received) == [200]


def test_slices_are_long_so_that_the_runtime_which_passes_turns_on_slows_few_messages(tmp_path):
    (inventory := tmp_path / "hosts.toml").write_text(
        '[hosts.a]\nexec = "env"\naddress = "127.0.0.1"\nagent_dir = "{}"\n'.format(tmp_path / "agents")
    )
    placement = {"hosts": inventory, "sender": "a", "receiver": "a", "out": tmp_path / "results"}
    cases = {"sweep": {"size": [64, 65]}, "duration": "500ms", "warmup": "20ms", "repetitions": 1}
    run = socklab.run(workload="pingpong", progress=False, **cases | placement)
    assert [slices <= 6 for slices in run.trials.slices] == [True, True]


def test_a_trial_and_its_commands_need_no_end_of_input(lab):
    through_exec(lab, script(lab, NEVER_ENDING))
    log = lab.folder / "log"
    commands = {"receiver.setup": f"echo up >>{log}", "receiver.teardown": f"echo down >>{log}"}
    run = socklab.run(**BRIEF | commands | lab.placement, allow=["commands"])
    assert list(run.trials.received) == [200]
    assert log.read_text().split() == ["up", "down"]
    wait_until(lambda: not lab.a.agents() + lab.b.agents())


def test_killing_the_controller_ends_its_agents_and_undoes_its_changes_without_an_end_of_input(lab):
    through_exec(lab, script(lab, NEVER_ENDING))
    log = lab.folder / "log"
    settings = ["duration=10min", "warmup=0", f"receiver.teardown=sleep 0.3; echo down >>{log}"]
    (scenario := lab.folder / "long.toml").write_text('workload = "paced"\nrate = "100/s"\n')
    words = [word for setting in settings for word in ("--set", setting)]
    with subprocess.Popen([*SOCKLAB, "run", scenario, *words, "--allow=commands", *lab.options]) as run:
        try:
            wait_until(lambda: lab.b.packets_received() > 50, 120)
            assert lab.a.agents("sender") and lab.b.agents("receiver")
        finally:
            run.kill()
    wait_until(lambda: log.exists() and log.read_text() and not lab.a.agents() + lab.b.agents(), 120)
    assert log.read_text() == "down\n"


def test_a_host_that_hears_nothing_more_ends_only_that_connections_agents_and_commands(bare_lab, monkeypatch):
    lab_host = bare_lab.add_host("a")
    through_exec(bare_lab, script(bare_lab, NEVER_ENDING))
    pid = bare_lab.folder / "pid"
    with open_hosts(["a"], bare_lab.inventory) as other, open_hosts(["a"], bare_lab.inventory) as hosts:
        commands = [
            each["a"].start(f"echo $$ >>{pid}; exec sleep 900", timeout_s=900, env={}, most_bytes=99)
            for each in (other, hosts)
        ]
        wait_until(lambda: pid.exists() and len(pid.read_text().split()) == 2)
        wait_until(lambda: len(lab_host.agents("timer")) == 2)  # a command may be quicker than its timer
        agent = hosts["a"].access.connection.tether._agent
        send = agent.send
        monkeypatch.setattr(agent, "send", lambda _: None)
        send(lease(0.1))
        assert commands[1].wait(120) and commands[1].result == "timeout"
        assert not hosts["a"].connected()
        assert other["a"].connected() and commands[0].result is None
        with pytest.raises(HostError, match="restarted or lost contact"):
            hosts["a"].run("true", timeout_s=60)
        for command in commands:
            command.close(wait_s=0)
    wait_until(lambda: not lab_host.agents())


def test_a_pattern_goes_on_without_a_host_whose_command_fails(lab):
    through_exec(lab)
    lab.configure("c", exec="false")
    run = socklab.run(**BRIEF, pattern="all-to-all", hosts=lab.inventory, out=lab.out)
    failed = {
        (edge.sender_host, edge.receiver_host): edge.status == "failed" for edge in run.edges.itertuples()
    }
    assert failed == {(a, b): "c" in (a, b) for a in "abc" for b in "abc" if a != b}
