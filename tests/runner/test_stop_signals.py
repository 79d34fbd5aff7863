"""A signal that stops a run is not lost."""

import signal

import pytest

from socklab.runner.stop_signals import DeferredStop, remembering_stops


class InterruptedFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_ctrl_c_that_a_finalizer_has_swallowed_stops_the_run_once_the_next_trial_is_stored():
    before, stored = signal.getsignal(signal.SIGINT), []
    with pytest.raises(KeyboardInterrupt), remembering_stops():
        InterruptedFinalizer()
        for trial in range(2):
            with DeferredStop():
                stored.append(trial)
    assert stored == [0]
    assert signal.getsignal(signal.SIGINT) is before


def test_a_handler_that_lets_the_run_go_on_is_called_once():
    calls = []
    before = signal.signal(signal.SIGINT, lambda number, _: calls.append(number))
    try:
        with remembering_stops():
            signal.raise_signal(signal.SIGINT)
            with DeferredStop():
                pass
    finally:
        signal.signal(signal.SIGINT, before)
    assert calls == [signal.SIGINT]
