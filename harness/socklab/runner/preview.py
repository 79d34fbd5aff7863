"""What `--dry-run` prints."""

from socklab.runner.execute import schedule_for
from socklab.runner.permission import actions, describe_actions
from socklab.runner.plan import Plan
from socklab.runner.progress import clock
from socklab.runner.recovery import lost_with_its_host
from socklab.runner.run_builds import RunBuilds
from socklab.settings.quantities import format_time
from socklab.store.stored import StoredRun


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def preview(plan: Plan) -> str:
    scenario, cases = plan.scenario, plan.scenario.cases()
    schedule, log = schedule_for(plan)
    stored = None
    if plan.request.resume:
        stored = StoredRun.open(plan.request.resume)
        log.restore(stored, stored.rows[:-1] if lost_with_its_host(stored) else stored.rows)
    next(filter(None, schedule.rounds()), None)  # replays a resumed search
    trials = schedule.remaining()
    lengths = [length for case in cases for length in [plan.seconds_of(case)] * case.repetitions]
    known = [length for length in lengths if length is not None]
    time = f", about {clock(trials * sum(known) / len(known))}" if len(known) == len(lengths) else ""
    open_ended = scenario.precision or scenario.runs_until_decided
    bound = "about " if scenario.search else "at least " if open_ended else ""
    lines = [
        f"{plan.name}: {_counted(len(cases), 'case')}, {bound}{_counted(trials, 'trial')} to run{time}",
        f"sender {', '.join(plan.senders)}; receiver {', '.join(plan.receivers)}"
        + (f"; backend {plan.backend}" if plan.backend else "")
        + (f"; proxy {plan.proxy}" if plan.proxy else ""),
    ]
    if scenario.runs_until_decided:
        limit = scenario.value("time_budget")
        lines.append(f"rounds are added while a budget is undecided, within a time_budget of {limit}")
    earlier = (stored and stored.manifest.get("builds")) or []
    for entry in RunBuilds(cases, earlier, permitted=False).entries:
        lines.append(f"build {entry['revision']}: {entry['commit'][:12]} {entry['subject']}")
    lines.append("")
    for case in cases:
        compared = case.is_baseline and len(cases) > 1 and not scenario.search
        lines.append(f"{case.id}  {case.name}{'  (baseline)' if compared else ''}")
        if case.pattern:
            steps = plan.steps_of(case)
            edges = _counted(sum(map(len, steps)), "edge")
            lines.append(f"{'':14}{case.pattern}: {edges} in {_counted(len(steps), 'step')}")
        for flow in case.flows:
            times = f"from {format_time(flow.start_ns)} to {format_time(flow.stop_ns)}"
            lines.append(f"{'':14}flow {flow.label}: {flow.case.workload} {times}")
        lines += [f"{'':14}warning: {warning['cause']}" for warning in case.warnings]
    if needed := actions(cases):
        lines += ["", *describe_actions(needed)]
    return "\n".join(lines)
