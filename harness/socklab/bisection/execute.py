"""Carries out a bisection, in a folder that holds its task, a run for each step, and its result."""

import json
import shlex
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from socklab.bisection.measuring import Measurer
from socklab.bisection.result import Bisection
from socklab.bisection.search import Search
from socklab.bisection.task import TASK_FILE, Task
from socklab.errors import StoreError
from socklab.runner.permission import require_permission
from socklab.runner.progress import Progress
from socklab.store.folder import cannot_write, replacing
from socklab.store.writer import new_folder

RESULT_FILE = "result.json"


class Bisector:
    """`folder` is known as soon as there is one, also when `run` then raises."""

    def __init__(self, task: Task, progress: Progress) -> None:
        self.folder = task.folder
        self._task, self._progress = task, progress

    def run(self) -> Bisection:
        task, request = self._task, self._task.plan.request
        require_permission(task.plan.scenario.cases(), request.allow)
        folder = self.folder = self.folder or self._create()
        measurer, outcomes = Measurer(task, folder, self._progress), []
        with closing(self._progress):
            try:
                for target in task.targets:
                    measure = partial(measurer.measure, target, {})
                    higher = target.metric.direction == "higher"
                    search = Search(task.commits, measure, task.effect, higher_is_better=higher)
                    outcomes.append(search.between(task.good, task.bad))
            except BaseException:
                again = "SCENARIO [--set ...] " if task.targets[0].case.secrets.typed else ""
                self._progress.say(
                    f"Stopped. To go on: socklab bisect {again}--resume {shlex.quote(str(folder))}"
                    + "".join(f" --allow {name}" for name in sorted(request.allow))
                )
                raise
        result = Bisection(task, outcomes, measurer.runs, folder)
        _write(folder / RESULT_FILE, result.to_json())
        return result

    def _create(self) -> Path:
        plan = self._task.plan
        out = Path(plan.request.out)
        try:
            folder = new_folder(out, f"bisect-{plan.name}", datetime.now(UTC).isoformat())
        except OSError as error:
            raise StoreError(f"{cannot_write(out, error)} Choose another folder with --out.") from error
        _write(folder / TASK_FILE, self._task.to_json())
        return folder


def _write(path: Path, document: dict[str, Any]) -> None:
    try:
        with replacing(path) as file:
            file.write(json.dumps(document, indent=1, allow_nan=False).encode() + b"\n")
    except OSError as error:
        raise StoreError(cannot_write(path, error)) from error
