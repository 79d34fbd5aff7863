"""`socklab import`."""

from pathlib import Path

import click

from socklab.cli import options
from socklab.cli.exit_status import FAILED, print_error, sigterm_as_interrupt
from socklab.cli.json_output import error_as_json, print_json


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=options.PATH)
@options.out("Store each test in a new folder inside DIR.")
@options.tags
@options.as_json("Print the runs and trials as one JSON object, even after an error.")
def import_results(files: tuple[str, ...], out: str, tags: tuple[str, ...], as_json: bool) -> None:
    """Store iperf3's JSON results as runs.

    Each FILE holds the output of `iperf3 -J` or `--json-stream`, from a client or a server. Each test in
    it becomes one run. If any FILE cannot be read, nothing is stored.
    """
    from socklab.drivers.iperf3.result_files import read_files
    from socklab.results.units import show
    from socklab.scenario.writing import read_tag
    from socklab.store import StoredRun
    from socklab.store.imported_runs import store_runs

    empty = {"format": 1, "runs": [], "trials": [], "skipped": []}
    with error_as_json(as_json, empty):
        imported = read_files([Path(file) for file in files], dict(map(read_tag, tags)))
        with sigterm_as_interrupt():
            stored = store_runs(Path(out), imported.runs)
        rows = [StoredRun.open(each.folder).rows[0] for each in stored]
    if as_json:
        runs = [str(each.folder) for each in stored]
        print_json(empty | {"runs": runs, "trials": rows, "skipped": imported.never_began})
    errors = list(imported.never_began)
    for (folder, is_new), (_, trial) in zip(stored, imported.runs, strict=True):
        row = trial.row
        if row["status"] == "failed":
            errors.append(f"{folder}: the test failed: {row['reason']}")
        goodput = show(row["goodput_bps"], "bps") if row.get("goodput_bps") else "no goodput"
        outcome = "failed" if row["status"] == "failed" else goodput
        if not as_json:
            click.echo(f"{folder}  {row['case']}: {outcome}{'' if is_new else ' (imported before)'}")
    for error_text in errors:
        print_error(error_text)
    if errors:
        raise SystemExit(FAILED)
