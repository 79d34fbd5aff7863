"""The command line. Each command has a module.

All of them are always loaded, so they import slow packages only when the command runs.
"""

import sys
from pathlib import Path
from typing import Any

import click

from socklab import __version__
from socklab.cli import (
    bisect,
    compare,
    doctor,
    explain,
    import_results,
    list_scenarios,
    nightly,
    plot,
    report,
    run,
    show,
)
from socklab.cli.exit_status import FAILED, INTERRUPTED, discard_output, exit_status_for, print_error
from socklab.cli.verbose import VERBOSE
from socklab.errors import Error


class _Commands(click.Group):
    """Lists the commands in the order of their use, and turns errors into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands]

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Error as error:
            print_error(error)
            ctx.exit(exit_status_for(error))
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)
        except OSError as error:
            from socklab.store.folder import cannot_write, disk_is_full

            if not disk_is_full(error):
                raise
            # Code that writes a file handles its own errors, so an error without a file name is from stdout.
            path = Path(error.filename or "/dev/stdout").resolve()
            discard_output(sys.stdout)
            print_error(f"{cannot_write(path, error)} The output is incomplete; free some space there.")
            ctx.exit(FAILED)


@click.group(
    cls=_Commands, name="socklab", params=[VERBOSE], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="socklab %(version)s")
def cli() -> None:
    """Measure the latency, throughput and CPU cost of sockets, and find out when they change.

    To get started, run `socklab run quickstart`.

    \b
    Exit status:
      0    Success.
      1    A trial or a check failed, a budget was broken, a regression was
           found, no case could run, a host was unreachable or a disk is full.
      2    The command line or an input file has a mistake.
      130  The command was interrupted.
    """


for _command in (
    *(run.run, list_scenarios.list_scenarios, show.show, plot.plot, compare.compare, explain.explain),
    *(bisect.bisect, report.report, import_results.import_results, nightly.nightly, doctor.doctor),
):
    cli.add_command(_command)
    _command.params.append(VERBOSE)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # In an ASCII locale, printing a µ or a non-ASCII label would otherwise raise an error.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    cli(prog_name="socklab")
