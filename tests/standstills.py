"""What a machine that stands still for the whole of a short trial makes of it."""

_CAUSES = ("none was sent before the time was up", "the replies came too late")


def stood_still(reason):
    """Whether a trial failed for want of time alone. Only a test that needs a `duration` may excuse it."""
    return any(cause in (reason or "") for cause in _CAUSES)
