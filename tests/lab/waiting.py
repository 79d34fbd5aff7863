"""Waiting for a condition, never for a fixed time."""

import time


def wait_until(condition, timeout_s=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"still not true after {timeout_s} s: {where}")
        time.sleep(0.01)
    return value
