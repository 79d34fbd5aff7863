"""The settings of the loading phase, which the first sender runs before it opens the measured flows."""

from dataclasses import replace

from socklab.settings import Settings

_REDIS_DEPTH = 256
_MOST_FLOWS = 32


def loading_settings(measured: Settings) -> Settings:
    """Any Redis server takes a pipeline. Another server is asked for no more at once than in the trial."""
    assert measured.load
    is_redis = measured.protocol == "redis"
    return replace(
        measured,
        **measured.load,
        load=None,
        loading=True,
        request_seed=measured.request_seed + 1,  # or it would draw the keys that the trial then asks for
        workload="rpc",
        engine="socket",
        wait="block",
        threads=1,
        flows=1 if is_redis else min(measured.flows or 1, _MOST_FLOWS),
        depth=_REDIS_DEPTH if is_redis else measured.depth,
        rate=None,
        work_ns=0,
        warmup_ns=0,
        max_samples=0,
    )
