"""The names of the tables and plots that a scenario may ask for, and a manifest records.

They live down here so that a scenario can be checked without loading what draws them.
`report.studies.STUDIES` and `report.plots.KINDS` have one entry for each.
"""

TABLES = (
    "latency",
    "loopback",
    "paced",
    "under-load",
    "flood",
    "server-designs",
    "stream",
    "streaming",
    "rpc",
    "null-rpc",
    "connect",
    "tiered",
    "tiers",
)
PLOTS = (
    "histogram",
    "cdf",
    "tail",
    "sweep",
    "latency-over-time",
    "latency-vs-load",
    "thread-shares",
    "rate-vs-work",
    "throughput-over-time",
    "throughput-vs-cpu",
    "capacity",
    "stages",
    "stage-histograms",
    "stage-tail",
)
