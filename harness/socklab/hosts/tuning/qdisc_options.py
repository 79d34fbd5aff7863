"""Turns what `tc -json -raw` shows of a qdisc into the words that make it again."""

import math
from typing import Any

_TICK_NS = 64
_SIMPLE_OPTIONS = {
    "pfifo": {"limit": "{}"},
    "bfifo": {"limit": "{}"},
    "pfifo_head_drop": {"limit": "{}"},
    "fq_codel": {
        **dict.fromkeys(("limit", "flows", "quantum", "memory_limit", "drop_batch"), "{}"),
        **dict.fromkeys(("target", "interval", "ce_threshold"), "{}us"),
    },
    "fq": {
        **dict.fromkeys(
            ("limit", "flow_limit", "buckets", "orphan_mask", "quantum", "initial_quantum"), "{}"
        ),
        **dict.fromkeys(("maxrate", "defrate", "low_rate_threshold"), "{}bps"),
        **dict.fromkeys(("refill_delay", "ce_threshold", "horizon", "offload_horizon"), "{}us"),
        "timer_slack": "{}ns",
    },
}
"""For each qdisc, the options of `tc -json` that can be given back, and how their values are written."""
RESTORABLE = ("pfifo_fast", "noqueue", "tbf", *_SIMPLE_OPTIONS)
_FQ_BANDS = {
    "bands": 3,
    "priomap": [1, 2, 2, 2, 1, 2, 0, 0, *[1] * 8],
    "weights": [9 << 16, 3 << 16, 1 << 16],
}
"""What every new fq has since Linux 6.7. Not every tc that shows these can set them."""


def options_to_restore(qdisc: dict[str, Any]) -> str | None:
    """The words that make this qdisc again exactly, if socklab knows them."""
    kind, options = qdisc["kind"], {key.strip(): value for key, value in qdisc.get("options", {}).items()}
    if kind in ("pfifo_fast", "noqueue"):
        return ""
    if kind == "tbf" and {"rate", "burst_raw", "limit"} <= options.keys() <= {
        "rate",
        "burst",
        "burst_raw",
        "limit",
        "lat",
    }:
        # tc shows a rounded burst. The kernel keeps the time that the burst takes.
        burst = math.ceil(int(options["burst_raw"], 16) * _TICK_NS * options["rate"] / 1e9)
        return f"rate {options['rate']}bps burst {burst} limit {options['limit']}"
    words = []
    if kind == "fq_codel":
        words.append("ecn" if options.pop("ecn", False) else "noecn")
        # The kernel keeps these in units of 1,024 ns, and rounds down both when it takes and shows them.
        options |= {key: options[key] + 1 for key in ("target", "interval", "ce_threshold") if key in options}
    if kind == "fq":
        options = {key: value for key, value in options.items() if (key, value) not in _FQ_BANDS.items()}
        words += [flag for flag in ("horizon_drop", "horizon_cap") if options.pop(flag, False) is None]
        words += [] if options.pop("pacing", True) else ["nopacing"]
    known = _SIMPLE_OPTIONS.get(kind)
    if known is None or not options.keys() <= known.keys():
        return None
    return " ".join([*words, *(f"{key} {known[key].format(value)}" for key, value in options.items())])
