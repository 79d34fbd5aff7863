"""Logs a step when it begins and when it ends, so that the log's last lines show where socklab waits.

A step's text never holds a command's arguments, its output or a variable, since any of them may be a secret.
"""

import contextlib
import logging
import time
from collections.abc import Iterator

from socklab.errors import HostError


@contextlib.contextmanager
def step(log: logging.Logger, text: str) -> Iterator[None]:
    began, outcome = time.monotonic(), "failed after"
    log.info("%s", text)
    try:
        yield
        outcome = "done in"
    except KeyboardInterrupt:
        outcome = "interrupted after"
        raise
    finally:
        log.info("%s: %s %.3f s", text, outcome, time.monotonic() - began)


@contextlib.contextmanager
def host_step(log: logging.Logger, host_name: str, doing: str) -> Iterator[None]:
    """A step that also names the host in its errors."""
    try:
        with step(log, f"host {host_name}: {doing}"):
            yield
    except HostError as error:
        raise type(error)(f"host {host_name}: {error}") from None
