"""`socklab.bisect`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from socklab.api.running import request_of
from socklab.bisection.execute import Bisector
from socklab.bisection.result import Bisection
from socklab.bisection.task import make_task
from socklab.runner.plan import PathLike
from socklab.runner.progress import Progress, progress_for_screen
from socklab.scenario.loading import Source


def bisect(
    scenario: Source = None,
    good: str | None = None,
    bad: str | None = None,
    *,
    metric: str | None = None,
    effect: float | str | None = None,
    hosts: PathLike | None = None,
    sender: str | Sequence[str] | Mapping[str, Any] | None = None,
    receiver: str | Sequence[str] | Mapping[str, Any] | None = None,
    backend: str | Mapping[str, Any] | None = None,
    proxy: str | bool | Mapping[str, Any] | None = None,
    out: PathLike = "results",
    tags: Mapping[str, object] | None = None,
    resume: PathLike | None = None,
    progress: bool = True,
    allow: str | Iterable[str] = (),
    **settings: Any,
) -> Bisection:
    """Finds the commits after `good`, and up to `bad`, that made a scenario with a [build] worse.

    `effect` is the smallest change of `metric` that counts, by default 2%. `resume` finishes an interrupted
    bisection. The other arguments and the errors are those of `run`.

    The result has `culprits`, `skipped`, `builds` and `folder`. If it is not `decided`, `ranges` says why.
    """
    roles = {"sender": sender, "receiver": receiver, "backend": backend, "proxy": proxy}
    request = request_of(scenario, settings | roles, hosts, out, tags, resume, allow)
    task = make_task(request, good, bad, metric, effect)
    return Bisector(task, progress_for_screen() if progress else Progress()).run()
