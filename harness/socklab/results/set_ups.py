"""The ways in which a run can differ from a published study. A scenario names them, and a trial shows them."""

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
    return cell(row, "backend_host") in (None, cell(row, "receiver_host"))


SET_UPS = {
    "one_kernel": SetUp("both ends ran on one machine", lambda row: bool(cell(row, "shared_kernel"))),
    "two_kernels": SetUp("the ends ran on two machines", lambda row: cell(row, "shared_kernel") is False),
    "no_backend_host": SetUp("the backend ran on the front tier's host", _backend_on_front),
    "overload": SetUp(
        "the receiver was overloaded", lambda row: (number(row, "loss_ratio") or 0) > _OVERLOAD
    ),
}
