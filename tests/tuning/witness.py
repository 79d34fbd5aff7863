"""`witness.py LOG WORDS...` is socklab's command line, which notes each step of a trial in LOG."""

import itertools
import signal
import sys
import time
from pathlib import Path

STEPS = ("preparing", "measuring", "measured", "torn down", "undoing")


class Witness:
    def __init__(self, folder):
        self.out, self._log = folder / "out", folder / "steps"
        folder.mkdir(exist_ok=True)
        self._log.touch()
        self.command = [sys.executable, __file__, self._log]

    def steps(self):
        return self._log.read_text().splitlines()

    def await_a_moment(self, draw, controller, longest_pause_s):
        """Returns at a random point of the first trial, or in the second one's preparation."""
        number, deadline = draw.randint(1, len(STEPS) + 1), time.monotonic() + 600
        while len(self.steps()) < number:
            assert controller.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        time.sleep(longest_pause_s * draw.random() ** 2)

    def check_stored(self, *, gently):
        """A signal spares every measured trial, and anything else those that were torn down."""
        from socklab.store import StoredRun

        steps = self.steps()
        torn_down = list(itertools.pairwise(steps)).count(("torn down", "undoing"))
        (folder,) = self.out.iterdir()
        stored = [row for row in StoredRun.open(folder).rows if row["received"]]
        assert len(stored) >= (steps.count("measured") if gently else torn_down), steps
        assert "refused" not in steps
        print(f"stopped after {steps[-1]!r}, with {len(stored)} stored")


def main(log, *words):
    from socklab.cli import cli
    from socklab.hosts import undo
    from socklab.runner.host_changes import HostChanges
    from socklab.runner.preparation import Preparation
    from socklab.trial.state_machine import StateMachine

    def note(step):
        with Path(log).open("a") as file:
            print(step, file=file)

    def watch(owner, name, before=None, after=None):
        real = getattr(owner, name)

        def watched(*arguments):
            if before:
                note(before)
            result = real(*arguments)
            if after:
                note(after(result or arguments[-1]))
            return result

        setattr(owner, name, watched)

    def unless_bad(step):
        steps = {"failed": "failed", "unsupported": "refused"}
        return lambda result: steps.get(result.build().row["status"], step)

    watch(HostChanges, "apply", "preparing")
    watch(StateMachine, "__init__", "measuring")
    watch(StateMachine, "hand_in", after=unless_bad("measured"))
    watch(Preparation, "complete", after=unless_bad("torn down"))
    watch(HostChanges, "undo", "undoing")
    undo.LEASE_S = 8
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    cli(list(words))


if __name__ == "__main__":
    main(*sys.argv[1:])
