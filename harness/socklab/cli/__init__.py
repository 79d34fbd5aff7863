"""The command line. Each command is the module of the same name.

`socklab --help` loads every one of them, so they import slow packages only when the command runs.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from socklab import __version__
from socklab.cli.exit_status import FAILED, INTERRUPTED, exit_status_for, print_error
from socklab.cli.verbose import VERBOSE
from socklab.errors import Error

_COMMANDS = ("run", "list", "show", "plot", "compare", "explain", "report", "import", "nightly", "doctor")
_MODULES = {"import": "import_results"}  # no module can be named after a keyword


class _LazyGroup(click.Group):
    """Imports a command when it is needed, and turns its errors into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_MODULES.get(cmd_name, cmd_name)}")
        found = next(v for v in vars(module).values() if isinstance(v, click.Command) and v.name == cmd_name)
        if VERBOSE not in found.params:
            found.params.append(VERBOSE)
        return found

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
            # Python flushes stdout at exit, which would fail again on the text that is still buffered.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            print_error(f"{cannot_write(path, error)} The output is incomplete; free some space there.")
            ctx.exit(FAILED)


@click.group(
    cls=_LazyGroup, name="socklab", params=[VERBOSE], context_settings={"help_option_names": ["-h", "--help"]}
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


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # In an ASCII locale, printing a µ or a non-ASCII label would otherwise raise an error.
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    cli(prog_name="socklab")
