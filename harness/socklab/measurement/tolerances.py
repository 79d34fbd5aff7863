"""The limits that several checks have in common. A limit that only one check has stands beside that check."""

MATERIAL = 0.05
"""Two cases are said to differ by this much, so a figure that may be off by more is not a result."""
NOTICEABLE = 0.01
"""From this share of the messages on, what happened to them shows in p99."""
MOST = 0.5
"""Beyond this share, a figure describes the exception and no longer the rule."""
BUSY = 0.85
"""A thread that runs for this share of its time has none to spare: the rest goes to waking it."""

TICK_NS = 10_000_000
"""/proc counts CPU time in hundredths of a second."""
FEWEST_TICKS = 10
"""With fewer, a share would be mostly rounding."""
READING_ERROR_NS = 2 * TICK_NS
"""A running thread's time is brought up to date at each tick: 10 ms apart at most, and 16 ms on Windows."""
