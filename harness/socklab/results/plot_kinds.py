"""The names of the plots that a scenario may ask for, and a manifest records.

They live down here so that a scenario can be checked without loading what draws them.
`report.plots.KINDS` has one entry for each.
"""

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
    "ratios",
    "flame",
    "matrix",
    "senders-over-time",
    "flows",
)
