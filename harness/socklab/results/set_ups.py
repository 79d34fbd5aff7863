"""The ways in which the trials of a run can differ from a published study, by their names in a scenario."""

from collections.abc import Callable
from typing import NamedTuple

from socklab.results.trial import TrialRow, cell, number

#: A receiver that loses a greater share than this was offered more than it could take.
_OVERLOAD = 0.05


class SetUp(NamedTuple):
    cause: str
    """It follows "because"."""
    holds: Callable[[TrialRow], bool]


def _backend_on_front(row: TrialRow) -> bool:
    """A backend that the scenario makes local is where it should be."""
    host = cell(row, "backend_host")
    return bool(host) and host == cell(row, "receiver_host") and not cell(row, "backend_local")


SET_UPS = {
    "one_kernel": SetUp("both ends ran on one machine", lambda row: bool(cell(row, "shared_kernel"))),
    "two_kernels": SetUp("the ends ran on two machines", lambda row: cell(row, "shared_kernel") is False),
    "no_backend_host": SetUp("the backend ran on the front tier's host", _backend_on_front),
    "overload": SetUp(
        "the receiver was overloaded", lambda row: (number(row, "loss_ratio") or 0) > _OVERLOAD
    ),
}
