"""Puts off the signals that stop a run while they would cost a finished trial, and lets none get lost."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Self

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@dataclass
class _Remembering:
    """A signal's handler, and whether it has tried to stop the run."""

    handler: Callable[[int, FrameType | None], object]
    has_raised: bool = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.has_raised = True
        self.handler(number, frame)
        self.has_raised = False


@contextlib.contextmanager
def remembering_stops() -> Iterator[None]:
    """If the run goes on after a signal should have stopped it, the next `DeferredStop` repeats the signal.

    Python drops a KeyboardInterrupt that is raised in a finalizer, and each SSH channel and process has one.
    """
    with contextlib.ExitStack() as stack:
        for number in _stop_signals():
            if callable(handler := signal.getsignal(number)):
                stack.callback(signal.signal, number, handler)
                signal.signal(number, _Remembering(handler))
        yield


def _stop_signals() -> list[signal.Signals]:
    """Only the main thread is ever interrupted, so the others have none."""
    return _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []


class DeferredStop(contextlib.ExitStack):
    """The first signal within the `with` block reaches its usual handler when the block ends.

    A signal mask would not do, because the kernel would hand the signal to another thread.
    """

    def __enter__(self) -> Self:
        self._arrived: list[int] = []
        self._may_cut_short = False
        self.callback(self._deliver)
        for number in _stop_signals():
            if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                self.callback(signal.signal, number, handler)
                signal.signal(number, self._note)
                if isinstance(handler, _Remembering) and handler.has_raised:
                    self._arrived.append(number)
        return self

    def until_second_ctrl_c(self, step: Callable[[], None]) -> None:
        """For a step that may take long. Only SIGINT counts, since a closing terminal sends SIGHUP twice."""
        with contextlib.suppress(KeyboardInterrupt):
            self._may_cut_short = True
            try:
                step()
            except KeyboardInterrupt:
                self._arrived.append(signal.SIGINT)
            finally:
                self._may_cut_short = False

    def _note(self, number: int, _frame: object) -> None:
        self._arrived.append(number)
        if self._may_cut_short and self._arrived.count(signal.SIGINT) > 1:
            self._may_cut_short = False
            raise KeyboardInterrupt

    def _deliver(self) -> None:
        if self._arrived:
            signal.raise_signal(self._arrived[0])
