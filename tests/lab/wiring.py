"""Other ways between the lab's hosts a and b than its data bridge. Each sets their inventory addresses."""

import subprocess
from pathlib import Path

from lab.network import Lab, LabHost, ip
from lab.tools import tool


def sysctl(host: LabHost, name: str, value: object) -> None:
    host.run("sh", "-c", f"echo {value} >/proc/sys/{name.replace('.', '/')}")


def cable(lab: Lab, at_a: str, at_b: str) -> None:
    """Joins a and b directly, by interfaces of these names."""
    ip(None, f"link add {at_a} netns {lab.a.pid} type veth peer name {at_b} netns {lab.b.pid}")
    ip(lab.a, f"link set {at_a} up")
    ip(lab.b, f"link set {at_b} up")


def second_link(lab: Lab, *, source_routing: bool = True) -> None:
    """A link `second0` in the data subnet, with .11 and .12. Unless a socket binds those, data0 wins."""
    cable(lab, "second0", "second0")
    for host in (lab.a, lab.b):
        address = f"10.77.0.1{host.number}"
        ip(host, f"address add {address}/24 dev second0 metric 100")
        if source_routing:
            ip(host, "route add 10.77.0.0/24 dev second0 table 7", f"rule add from {address} table 7")
        sysctl(host, "net.ipv4.conf.all.rp_filter", 0)
        lab.configure(host.name, address=address)


def router(lab: Lab, mtu: int = 1500) -> None:
    """The controller routes between a at 10.81.0.1 and b at 10.82.0.1, and reports packets over its MTU."""
    for family in ("ipv4", "ipv6"):
        Path(f"/proc/sys/net/{family}/conf/all/forwarding").write_text("1")
    Path("/proc/sys/net/ipv6/conf/default/accept_dad").write_text("0")
    for host in (lab.a, lab.b):
        four, six, port = f"10.8{host.number}.0.", f"fd8{host.number}::", f"routed-{host.number}"
        ip(
            None,
            f"link add {port} type veth peer name routed0 netns {host.pid}",
            f"link set {port} up",
            f"address add {four}254/24 dev {port}",
            f"address add {six}254/64 dev {port} nodad",
            *(f"route add {net}1 dev {port} mtu lock {mtu}" for net in (four, six)),
        )
        sysctl(host, "net.ipv6.conf.routed0.accept_dad", 0)
        ip(
            host,
            "link set routed0 up",
            f"address add {four}1/24 dev routed0",
            f"address add {six}1/64 dev routed0 nodad",
            *(f"route add default via {net}254" for net in (four, six)),
        )
        lab.configure(host.name, address=[f"{four}1", f"{six}1"])


def nat(lab: Lab) -> None:
    """As `router`, but each host is reached only at its public address: 10.91.0.1 and 10.92.0.1."""
    router(lab)
    rules = "".join(
        f"ip daddr 10.8{n}.0.1 drop; ip daddr 10.9{n}.0.1 ip daddr set 10.8{n}.0.1; " for n in (1, 2)
    )
    back = "".join(f"ip saddr 10.8{n}.0.1 ip saddr set 10.9{n}.0.1; " for n in (1, 2))
    table = f"""table ip one_to_one {{
        chain inward {{ type filter hook prerouting priority -300; {rules} }}
        chain outward {{ type filter hook postrouting priority 300; {back} }}
    }}"""
    subprocess.run([tool("nft", "nftables"), "-f", "-"], input=table, text=True, check=True)
    for host in (lab.a, lab.b):
        lab.configure(host.name, public_address=f"10.9{host.number}.0.1")
