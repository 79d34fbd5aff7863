import json
import os
from pathlib import Path

import pytest

from socklab.errors import HostError
from socklab.hosts import open_hosts
from socklab.hosts.facts.host_facts import interpret_facts, parse_facts
from socklab.hosts.peers import address_towards

IDLE = "/sys/devices/system/cpu/cpu0/cpuidle/state"


def test_the_facts_of_this_machine_agree_with_the_kernel():
    with open_hosts(["local"]) as hosts:
        host = hosts["local"]
    facts = json.loads(json.dumps(host.facts, allow_nan=False))
    assert (facts["kernel"], facts["arch"], facts["nic"]) == (os.uname().release, os.uname().machine, "lo")
    assert facts["net.ipv4.tcp_rmem"].split() == Path("/proc/sys/net/ipv4/tcp_rmem").read_text().split()
    assert set(host.cpus) == os.sched_getaffinity(0)
    assert not [value for value in facts.values() if isinstance(value, dict | list)]
    assert (host.address(), host.address("ipv6")) == ("127.0.0.1", "::1")


def test_an_arm_server_with_idle_states():
    files = {
        "/etc/os-release": 'NAME="X"\nPRETTY_NAME="Rocky Linux 8.9"\n',
        "/proc/cpuinfo": "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n",
        "/proc/stat": "cpu  50 0 30 900 7 0 10 10 0 0\ncpu0 1 1 1 1 1 1 1 1\n",
        "/proc/sys/kernel/hostname": "007\n",
    }
    for number, (name, latency, disable) in enumerate([("WFI", 1, 0), ("C2", 90, 0), ("C6", 900, 1)]):
        state = {"name": name, "latency": latency, "disable": disable}
        files |= {f"{IDLE}{number}/{key}": f"{value}\n" for key, value in state.items()}
    nic = {"name": "eth1", "speed_mbps": 25000, "offloads": {"gro": False}}
    facts = parse_facts({}, {"files": files, "interface": nic})
    assert (
        facts
        | {
            "os": "Rocky Linux 8.9",
            "hostname": "007",
            "cpu_model": "Arm implementer 0x41 part 0xd0c",
            "steal_percent": 10.0,
            "idle_states": "WFI,C2",
            "idle_exit_latency_ns": 90_000,
            "link_speed_bps": 25_000_000_000,
            "offload_gro": False,
            "governor": None,
            "virtual": None,
        }
        == facts
    )


def test_data_addresses(lab):
    lab.configure("b", address=lab.b.address)
    with open_hosts(["a", "b", "local"], lab.inventory) as hosts:
        a, b, local = hosts.values()
        assert (a.address(), a.address("ipv6")) == (lab.a.address, lab.a.address6)
        assert (a.facts["nic"], a.facts["mtu"], a.facts["nic_driver"]) == ("data0", 1500, "veth")
        assert (address_towards(local, a), address_towards(local, a, "ipv6")) == (lab.address, lab.address6)
        assert address_towards(local, local) == "127.0.0.1"
        with pytest.raises(HostError, match="host b has no ipv6 data address"):
            b.address("ipv6")


def test_only_kernel_arguments_that_bear_on_speed_are_kept():
    line = "root=/dev/sda isolcpus=2-3 join_token=secret nosmt intel_idle.max_cstate=1 -- idle=init\n"
    facts = parse_facts({}, {"files": {"/proc/cmdline": line}})
    assert facts["kernel_arguments"] == "isolcpus=2-3 nosmt intel_idle.max_cstate=1"


def test_rdma_devices_and_the_one_at_the_data_address():
    files = {
        "mlx4_0/device/net/ib0": "",
        "mlx4_0/ports/1/link_layer": "InfiniBand\n",
        "mlx4_0/ports/1/state": "1: DOWN\n",
        "soft/parent": "eth0\n",
        "soft/ports/1/link_layer": "Ethernet\n",
        "soft/ports/1/state": "4: ACTIVE\n",
        "soft/ports/1/gid_attrs/ndevs/1": "eth0\n",
    }
    answer = {
        "files": {f"/sys/class/infiniband/{path}": text for path, text in files.items()},
        "interface": {"name": "eth0"},
        "libraries": {"librdmacm.so.1": "/lib/librdmacm.so.1.3.44.0"},
        "capabilities": {},
    }
    facts = parse_facts({}, interpret_facts(answer))
    assert {key: value for key, value in facts.items() if "rdma" in key} == {
        "rdma_devices": "mlx4_0 (InfiniBand, down, on ib0); soft (Ethernet, active, software, on eth0)",
        "rdma_device": "soft",
        "rdma_device_software": True,
        "librdmacm": "/lib/librdmacm.so.1.3.44.0",
    }


@pytest.mark.parametrize(
    ("registry", "kernel", "name"),
    [
        ("Windows 10 Pro", "10.0.19045", "Windows 10 Pro"),
        ("Windows 10 Pro", "10.0.22000", "Windows 11 Pro"),
        ("Windows Server 2025 Standard", "10.0.26100", "Windows Server 2025 Standard"),
    ],
)
def test_windows_11_is_told_by_its_build(registry, kernel, name):
    answer = {"cpus": [0], "os": registry, "kernel": kernel}
    assert parse_facts({"platform": "windows"}, answer)["os"] == name
