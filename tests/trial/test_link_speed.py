"""A rate stays within a known link speed, and `link_share` is a share of the slower side."""

from typing import Any

import pytest

from lab.taps import codes
from socklab.figures.link_speed import stated_speed
from socklab.hosts import Host
from socklab.trial import Placement

FLOOD = {"workload": "flood", "rate": 2000, "count": 100, "drain": "30s"}


def state(host: Host, driver: str, bits_per_s: float) -> None:
    """The lab has only veth, so this stands in for what another kind of NIC would state."""
    host.kernel_id = host.name
    host.network.facts_at(host.address()).update(
        nic_driver=driver, link_speed_bps=bits_per_s, link_speed_nominal=None
    )


def above(row: dict[str, Any]) -> bool:
    assert ("above_link_speed" in codes(row)) <= (row["status"] == "degraded")
    return "above_link_speed" in codes(row)


def test_a_rate_above_the_setting_degrades_the_trial(trial):
    assert above(trial(link_speed="10kbit/s", **FLOOD).row)
    assert not above(trial(link_speed="1000Gbit/s", **FLOOD).row)


def test_each_direction_is_held_against_a_physical_nic(a_to_b: Placement, trial):
    def run(**settings: Any) -> dict[str, Any]:
        return trial(on=a_to_b, **settings).row

    state(a_to_b.receivers[0], "ixgbe", 1e4)
    assert "the rate to the receiver on b" in run(workload="stream", count=50)["reason"]
    back = run(workload="stream", count=50, direction="reverse")["reason"]
    assert "the rate from the receiver on b" in back
    assert "rate to" not in back
    assert above(run(workload="rpc", count=50))
    for driver in ("veth", "bonding", "virtio_net", "ibmveth", "gve"):
        state(a_to_b.receivers[0], driver, 1e4)
        assert not above(run(workload="stream", count=50))


def test_a_driver_without_link_modes_is_not_believed_whatever_its_name(a_to_b: Placement):
    facts = a_to_b.receivers[0].facts
    assert (facts["nic_driver"], facts["link_speed_bps"]) == ("veth", 10e9)
    assert stated_speed(facts | {"nic_driver": "unheard_of"}) is None


def test_the_share_is_of_the_slower_end_and_never_of_a_bond(a_to_b: Placement, trial):
    state(a_to_b.senders[0], "igb", 1e9)
    state(a_to_b.receivers[0], "ixgbe", 10e9)
    row = trial(on=a_to_b, **FLOOD).row
    assert row["link_share"] == pytest.approx(row["messages_per_s"] * 1090 * 8 / 1e9)
    state(a_to_b.receivers[0], "bonding", 20e9)
    assert trial(on=a_to_b, **FLOOD).row["link_share"] is None
