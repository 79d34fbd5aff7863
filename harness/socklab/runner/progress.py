"""Progress on stderr or in a notebook. It is drawn between measurements, so it takes no CPU from one."""

import html
import os
import shutil
import sys
import time
from contextlib import suppress
from typing import Any

from rich.cells import set_cell_size

BAR_CELLS = 20
LOG_INTERVAL_S = 2.0


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Progress:
    """Shows nothing. The subclasses each know one kind of screen."""

    def advance(self, done: float, total: int, seconds_left: float | None, case: str) -> None:
        """Before each trial, and each step of a pattern."""
        left = "" if seconds_left is None else f", {clock(seconds_left)} left"
        self._show(done / max(total, 1), f"trial {int(done) + 1} of {total}{left}: {case}")

    def say(self, text: str) -> None:
        """A line that stays."""

    def close(self) -> None:
        """Clears the bar."""

    def _show(self, share: float, text: str) -> None:
        pass


def _write(text: str) -> None:
    # A terminal that has gone away must not cost the run.
    with suppress(OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


class _Log(Progress):
    def __init__(self) -> None:
        self._due = 0.0

    def say(self, text: str) -> None:
        _write(f"{_printable(text)}\n")

    def _show(self, share: float, text: str) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + LOG_INTERVAL_S
            self.say(text)


class _Terminal(Progress):
    def say(self, text: str) -> None:
        _write(f"\r\x1b[K{_printable(text)}\n")

    def close(self) -> None:
        _write("\r\x1b[K")

    def _show(self, share: float, text: str) -> None:
        full, empty = "━─" if "utf" in (sys.stderr.encoding or "").lower() else "#-"
        bar = (full * round(share * BAR_CELLS)).ljust(BAR_CELLS, empty)
        line = set_cell_size(f"{bar} {text}", shutil.get_terminal_size().columns - 1).rstrip()
        _write(f"\r\x1b[K{line}")


class _Notebook(_Log):
    def __init__(self, display: Any) -> None:
        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def close(self) -> None:
        self._handle.update({"text/plain": ""}, raw=True)

    def _show(self, share: float, text: str) -> None:
        markup = f'<progress value="{share:.3f}"></progress> <code>{html.escape(text)}</code>'
        self._handle.update({"text/plain": text, "text/html": markup}, raw=True)


def progress_for_screen() -> Progress:
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _Notebook(ipython.display.display)
    return _Terminal() if sys.stderr and sys.stderr.isatty() and os.getenv("TERM") != "dumb" else _Log()
