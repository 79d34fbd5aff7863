"""The refusal of a key that cannot act names the way to do what was meant."""

import pytest

import socklab
from socklab.errors import InputError

REDIS = {"protocol": "redis", "address": "192.0.2.1:6379", "request": "PING"}


@pytest.mark.parametrize(
    ("settings", "way"),
    [
        ({"workload": "flood", "direction": "reverse"}, "swap the hosts of --sender and --receiver"),
        ({"background": {"workload": "flood", "direction": "reverse"}}, "in [background], "),
        ({"workload": "flood", "depth": 4}, "set batch"),
        ({"workload": "flood", "receiver": {"gso": True}}, "write sender.gso"),
        ({"workload": "stream", "depth": 4}, 'set engine = "uring"'),
        ({"rate": 100}, 'set workload = "paced"'),
        ({"depth": 4}, '"rpc"'),
        ({"spin_time": "10us"}, 'set wait = "hybrid"'),
        ({"timeout": "2s"}, 'set transport = "udp"'),
        ({"backend": {"calls": 2}}, 'set workload = "tiered"'),
        ({"server": REDIS, "size": 100}, "change server.request"),
    ],
)
def test_the_way_is_named(settings, way):
    with pytest.raises(InputError) as refusal:
        socklab.Scenario(**settings).cases()
    assert way in str(refusal.value)
