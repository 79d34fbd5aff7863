"""What one host has yet to undo. It has one undo list at a time, from its first change until `finish`."""

import logging
from collections.abc import Callable, Mapping, Sequence

from socklab.errors import HostError
from socklab.hosts.access.step_log import host_step
from socklab.hosts.commands import Command, CommandResult, Scripts, conceal
from socklab.hosts.switch import Switch
from socklab.hosts.undo import LOST_CONTACT, UndoList, finish_lists

_log = logging.getLogger(__name__)


class Undoing:
    def __init__(self, host_name: str, scripts: Callable[[], Scripts]) -> None:
        """`scripts` gives those of the present connection, which may be newer than the list."""
        self.concealed: dict[str, str] = {}
        """The commands that have secrets, by the variables that hold them."""
        self._host_name, self._scripts = host_name, scripts
        self._list: UndoList | None = None

    def conceal(self, command: str) -> str:
        """A stand-in for a command that has secrets, which may be on a command line and in an undo record.

        The command itself is only in the memory of the host's scripts, until `finish`. Call this before the
        first undo command is recorded, or the script that runs those will not have it.
        """
        stand_in, variables = conceal(command)
        self.concealed |= variables
        return stand_in

    def record_and_run(
        self, command: Command, undo: Command, env: Mapping[str, str], timeout_s: float
    ) -> CommandResult:
        scripts = self._scripts()
        result = self._open_list(scripts).run(scripts, command, undo, env, timeout_s)
        self.require_changes_in_place()
        return result

    def start_switch(self, positions: Sequence[str], undo: str) -> Switch:
        """It works until the host begins to undo its changes."""
        with host_step(_log, self._host_name, "starting the shell that switches its settings"):
            scripts = self._scripts()
            return Switch(scripts, self._open_list(scripts), positions, undo)

    def _open_list(self, scripts: Scripts) -> UndoList:
        self.require_changes_in_place()
        self._list = self._list or UndoList(self._host_name, scripts)
        return self._list

    def drop_last(self) -> None:
        """Takes the newest undo command off the host's list."""
        if self._list:
            with host_step(_log, self._host_name, "dropping an undo command"):
                self._list.drop_last(self._scripts())

    def is_due(self) -> bool:
        """Whether undo commands have been recorded since the last `finish`."""
        return self._list is not None

    def keeps_changes(self) -> bool:
        """Whether the host has undo commands recorded, and has not begun to run them."""
        undo_list = self._list  # the threads of agents ask too
        return undo_list is not None and undo_list.is_open()

    def lost_contact(self) -> bool:
        """Whether the host may have begun to run its undo commands by itself."""
        undo_list = self._list
        return undo_list is not None and not undo_list.is_open()

    def require_changes_in_place(self) -> None:
        if self.lost_contact():
            raise HostError(LOST_CONTACT)

    def finish(self) -> None:
        """Runs the recorded undo commands, last first. If some fail, the rest still run before it raises.

        The host does the same by itself when the controller disappears. After that, no agent measures
        there until this method has been called, since the changes are gone.
        """
        if self._list:
            with host_step(_log, self._host_name, "undoing its changes"):
                failures = self._list.finish(self._scripts())
                self._list = None
                _require_no_failures(failures)
        self.concealed = {}

    def finish_abandoned(self, timeout_s: float) -> int:
        with host_step(_log, self._host_name, "undoing what earlier runs have left"):
            count, failures = finish_lists(self._scripts(), timeout_s)
            _require_no_failures(failures)
            return count

    def leave_to_host(self) -> None:
        """Tells the host to undo whatever is left, and does not wait for it."""
        if self._list:
            self._list.release()
            self._list = None


def _require_no_failures(failures: list[str]) -> None:
    if failures:
        raise HostError(f"{'; '.join(failures)}; check the host, which may still be changed")
