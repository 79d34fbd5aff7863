"""What another tool has measured."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from socklab.builder import ResultBuilder
from socklab.results.findings import Finding, degraded
from socklab.results.trial import Row, Trial

TIMER_ERROR = 0.01
"""Other tools' timers are off by this share at each end of a short test, so a smaller error does not show."""


@dataclass
class Measured:
    """A tool's figures in our columns, before the trial has a status."""

    trial: Trial = field(default_factory=lambda: Trial({}))
    findings: list[Finding] = field(default_factory=list)

    def add_to(self, builder: ResultBuilder) -> None:
        builder.add_figures(self.trial)
        builder.add(*self.findings)

    def concluded(self, columns: Row) -> Trial:
        builder = ResultBuilder(columns)
        self.add_to(builder)
        return builder.build()


def missed_rate(asked_per_s: float, achieved_per_s: float, seconds: float) -> Iterator[Finding]:
    """One message is allowed for, because the ends of the measured time fall between two messages."""
    if achieved_per_s + 1 / seconds < (1 - 2 * TIMER_ERROR) * asked_per_s:
        yield degraded(
            "rate_missed",
            f"the rate was not reached: {achieved_per_s:,.0f}/s of {asked_per_s:,.0f}/s",
            "Lower the rate.",
        )
