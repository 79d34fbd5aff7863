"""Puts off the signals that stop a run, for as long as they would cost a finished trial."""

import contextlib
import signal
import threading
from collections.abc import Callable
from typing import Self

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class DeferredStop(contextlib.ExitStack):
    """The first signal within the `with` block reaches its usual handler when the block ends.

    A signal mask would not do, because the kernel would hand the signal to another thread.
    """

    def __enter__(self) -> Self:
        self._arrived: list[int] = []
        self._may_cut_short = False
        self.callback(self._deliver)
        if threading.current_thread() is threading.main_thread():  # no other thread is interrupted
            for number in _STOP_SIGNALS:
                if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    self.callback(signal.signal, number, handler)
                    signal.signal(number, self._note)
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
