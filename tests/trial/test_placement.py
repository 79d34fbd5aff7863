"""Placement and noise on large hosts, from the text that their /proc and /sys would hold."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import socklab
from lab.taps import Tap, at
from socklab.checks import cpu_layout, noise
from socklab.checks.subjects import GroupTraffic, Result
from socklab.figures import cost
from socklab.figures.cpu_use import CpuUse
from socklab.figures.recent_load import RecentLoad
from socklab.hosts import open_hosts
from socklab.hosts.facts.host_facts import cores_first, parse_facts
from socklab.hosts.facts.network_counters import of_interfaces
from socklab.measurement.endpoints import by_kernel
from socklab.results.trial import Trial
from socklab.trial import Placement
from socklab.trial.pinning import pin
from socklab.trial.placement import assign_roles

SYSTEM = "/sys/devices/system"


def server(name, *, mask=range(64), cpuset=range(64), isolated="", node="1", interrupts=("16", "49")):
    """Two nodes of 16 cores. CPU n and CPU n + 32 are the two hyperthreads of a core."""
    files = {
        f"{SYSTEM}/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 32},{n % 32 + 32}\n" for n in cpuset
    }
    files |= {f"{SYSTEM}/node/node0/cpulist": "0-15,32-47\n", f"{SYSTEM}/node/node1/cpulist": "16-31,48-63\n"}
    files |= {f"{SYSTEM}/cpu/isolated": f"{isolated}\n", f"{SYSTEM}/cpu/online": "0-63\n"}
    nic = {"name": "eth0", "devices": [{"numa_node": f"{node}\n", "interrupts": list(interrupts)}]}
    answer = {"files": files, "cpus": list(mask), "cpuset": list(cpuset), "interface": nic}
    return SimpleNamespace(name=name, kernel_id=name, cpus=cores_first(answer), facts=parse_facts({}, answer))


def placed(sender, receiver, /, **settings):
    (case,) = socklab.Scenario(**settings).cases()
    groups = assign_roles(case, Placement([sender], [receiver]))
    for endpoints in by_kernel(groups):
        pin(endpoints)
    return groups[0]


@pytest.mark.parametrize(
    ("host", "settings", "cpus", "count"),
    [
        ({}, {}, [18], 64),
        ({"node": "-1", "interrupts": ()}, {}, [1], 64),
        ({"interrupts": ["0-63"]}, {}, [16], 64),
        ({}, {"workload": "rpc", "threads": 17, "flows": 17}, [*range(18, 32), 16, 17, 1], 64),
        ({"isolated": "4,24-25", "mask": set(range(64)) - {4, 24, 25}}, {}, [24], 64),
        ({"isolated": "24-25", "mask": [2, 3]}, {}, [2], 2),
        ({"isolated": "24-25", "mask": [2, 3], "cpuset": [2, 3]}, {}, [2], 2),
        ({"isolated": "24-25", "mask": [25]}, {}, [25], 1),
        ({"isolated": "24-25", "mask": set(range(64)) - {24, 25}}, {"sqpoll": True}, [24, 25], 64),
        ({}, {"sqpoll": True, "cpus": [20, 30, 31]}, [20, 30], 64),
        ({"mask": [2]}, {"sqpoll": True}, [2, 2], 1),
    ],
    ids=[
        *("near-and-uninterrupted", "unknown-node", "interrupts-everywhere", "whole-cores-first", "isolcpus"),
        *("taskset", "cpuset", "taskset-isolated", "sqpoll-isolated", "sqpoll-named", "sqpoll-taskset"),
    ],
)
def test_the_cpus_that_a_role_gets(host, settings, cpus, count):
    engine = {"engine": "uring"} if "sqpoll" in settings else {}
    (sender,) = placed(server("a", **host), server("b"), **engine, **settings).senders
    assert (sender.cpus, sender.host.facts["cpu_count"], len(sender.host.cpus)) == (cpus, count, count)


def laptop(kinds):
    """Two fast cores with hyperthreads, which are CPUs 0 to 3, and eight slow ones."""
    files = {f"{SYSTEM}/cpu/cpu{n}/topology/thread_siblings_list": f"{n & 2}-{n | 1}\n" for n in range(4)}
    answer = {"files": files, "cpus": list(range(12))}
    if kinds == "intel":
        files["/sys/devices/cpu_atom/cpus"] = "4-11\n"
    elif kinds == "capacity":
        capacities = [1005, 1005, 1024, 1024, *[600] * 8]
        files |= {f"{SYSTEM}/cpu/cpu{n}/cpu_capacity": f"{each}\n" for n, each in enumerate(capacities)}
    else:
        cores = [*([n] for n in range(4, 12)), [0, 1], [2, 3]]
        answer = {"cpus": answer["cpus"], "cores": cores, "core_classes": [0] * 8 + [1, 1]}
    return SimpleNamespace(name="a", kernel_id="a", cpus=cores_first(answer), facts=parse_facts({}, answer))


def layout_warnings(group):
    found = cpu_layout.check_traffic(GroupTraffic(group, {}, [group], True, []))
    return [each for each in found if each.code != "sized_to_host"]


@pytest.mark.parametrize("kinds", ["intel", "capacity", "windows"])
def test_roles_get_the_fast_cores_of_a_hybrid_processor(kinds):
    host = laptop(kinds)
    group = placed(host, host)
    assert ([each.cpus for each in group.endpoints], host.facts["cpus_slow"]) == ([[0], [2]], "4-11")
    assert not list(layout_warnings(group))
    crowded = layout_warnings(placed(host, host, workload="rpc", threads=2))
    assert [warning.code for warning in crowded] == ["mixed_cores"]


def test_cpus_of_the_users_that_are_far_from_the_nic_are_named():
    a, b = server("a"), server("b")
    (warning,) = layout_warnings(placed(a, b, sender={"cpus": [3]}, receiver={"cpus": [20, 3]}))
    assert warning.code == "cpus_far_from_nic"
    assert "sender on a ran on CPU 3, outside NUMA node 1 of eth0" in warning.cause
    assert "16-31,48-63" in warning.remedy
    assert not list(layout_warnings(placed(a, a, cpus=[3])))


@pytest.mark.parametrize(
    ("ticks", "expected"),
    [
        ({18: "90 0 10 0 0 0 0 0"}, ["other_load"]),
        ({18: "30 0 10 40 0 0 0 20"}, ["steal"]),
        ({18: "30 0 10 20 0 10 30 0"}, []),
        (dict.fromkeys(range(19, 64), "80 0 0 0 0 0 0 20"), []),
    ],
    ids=["hog", "steal", "interrupts", "elsewhere"],
)
def test_noise_is_judged_on_the_cpus_in_use(ticks, expected):
    """The sender itself runs on CPU 18 for 400 ms of a second."""
    group = placed(server("a"), server("b"))
    (sender,) = group.senders
    before = "".join(f"cpu{n} 0 0 0 0 0 0 0 0 0 0\n" for n in range(64))
    after = "".join(f"cpu{n} {ticks.get(n, '0 0 0 100 0 0 0 0')} 0 0\n" for n in range(64))
    sender.result = SimpleNamespace(head={"host_load": [before, after], "took_turns": False})
    uses = {sender: CpuUse(400e6, 400e6, 10**9, 1)}
    role = {"role": "sender", "host": "a", "kernel_id": "a"} | cost.own_cpus(group, sender, uses)
    whole = {
        "sender_host_busy_percent": 100 * len(ticks) / 64,
        "sender_host_steal_percent": 20 * len(ticks) / 64,
    }
    found = noise.check_result(Result(Trial({"elapsed_ns": 10**9} | whole, [role]), [], recent=RecentLoad()))
    assert [warning.code for warning in found] == expected


def test_the_agent_finds_the_devices_below_a_bond(bare_lab):
    """The host sees a /sys/class/net of the test's making, in which data0 is a bond of a virtio device."""
    host = bare_lab.add_host("a")
    irq = next(
        (file for file in Path("/proc/irq").glob("*/effective_affinity_list") if file.read_text().strip()),
        None,
    )
    if irq is None:
        pytest.skip("needs a kernel that shows the effective affinity of its interrupts")
    script = f"""set -e; index=$(cat /sys/class/net/data0/ifindex); mount -n -t tmpfs none /sys/class/net
        cd /sys/class/net; mkdir -p data0 port pci/virtio0 pci/msi_irqs; echo $index >data0/ifindex
        echo 99 >port/ifindex; ln -s ../port data0/lower_port; ln -s ../pci/virtio0 port/device
        echo 0 >pci/numa_node; : >pci/msi_irqs/{irq.parent.name}"""
    host.run("sh", "-c", script)
    with open_hosts(["a"], bare_lab.inventory) as hosts:
        facts = hosts["a"].facts
    node = Path(f"{SYSTEM}/node/node0/cpulist")
    assert (facts["nic_numa_node"], facts["nic_cpus"]) == (
        "0",
        node.read_text().strip() if node.exists() else None,
    )
    assert facts["nic_interrupt_cpus"] is not None and facts["nic_lower"] == "port"


def test_only_the_interfaces_in_use_have_counters(a_to_b, lab, trial):
    """Both of the sender's interfaces are shaped, and SSH passes through the other during the trial."""
    for name in ("data0", "mgmt0"):
        lab.a.run("sh", "-c", f"tc qdisc add dev {name} root tbf rate 1mbit burst 1600 latency 1s")
    counters = trial(on=a_to_b, size=4000, count=5, warmup=None).roles[0]["shared_counters"]
    assert {name.split(".")[1] for name in counters if name.startswith(("qdisc.", "interface."))} == {"data0"}
    rises = {"interface.eth0.7.rx_dropped": 1, "interface.eth0.rx_dropped": 2, "Tcp.InSegs": 3}
    assert list(of_interfaces(rises, {"eth0.7"}).values()) == [1, 3]


def test_the_agent_tells_isolcpus_from_taskset(bare_lab, local):
    if len(local.cpus) < 2:
        pytest.skip("needs two CPUs")
    *others, last = sorted(local.cpus)
    prefix = ["taskset", "-c", ",".join(map(str, others))]
    isolate = f"echo {last} >isolated; mount -n --bind isolated {SYSTEM}/cpu/isolated"
    bare_lab.add_host("a", prefix=prefix)
    bare_lab.add_host("b", prefix=prefix, setup=isolate)
    with open_hosts(["a", "b"], bare_lab.inventory) as hosts:
        assert last not in hosts["a"].cpus
        assert hosts["b"].cpus[0] == last


def test_an_sqpoll_thread_runs_on_the_cpu_that_it_was_given(trial, local, needs):
    needs("uring")
    if len(local.cpus) < 2:
        pytest.skip("needs two CPUs")

    def look(tap):
        statuses = (task.read_text() for task in Path(f"/proc/{tap.pids['receiver']}/task").glob("*/status"))
        pollers.extend(status for status in statuses if "iou-sqp" in status)

    pollers, (first, second) = [], local.cpus[:2]
    roles = {
        "sender": {"cpus": "none"},
        "receiver": {"engine": "uring", "sqpoll": True, "cpus": [first, second]},
    }
    done = trial(on=Tap(local, at("sender", "result", look)), transport="udp", count=3, **roles)
    assert done.roles[1]["cpus"] == [first, second]
    assert [f"Cpus_allowed_list:\t{second}\n" in status for status in pollers] == [True]
