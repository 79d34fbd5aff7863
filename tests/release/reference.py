"""Generates docs/reference.md from the declarations of settings, metrics and commands: `make reference`."""

from pathlib import Path

import click

from socklab.cli import cli
from socklab.cli.verbose import VERBOSE
from socklab.results.plot_kinds import PLOTS
from socklab.scenario import Scenario, keys
from socklab.scenario.expand import MAX_CASES, MAX_TRIALS
from socklab.scenario.files import MAX_FILE_BYTES, MAX_NESTING
from socklab.scenario.model import MAX_RULES, Search
from socklab.scenario.table import declarations
from socklab.settings import host, programs
from socklab.settings.declaration import Derived
from socklab.settings.scopes import EVERYWHERE
from socklab.workloads import TABLES, WORKLOADS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def default(key, setting):
    value = setting.default
    if isinstance(value, Derived):
        return value.text
    own = [f"`{each.defaults[key]}` in {name}" for name, each in WORKLOADS.items() if key in each.defaults]
    return "" if value is None else "; ".join([f"`{str(value).lower()}`", *own])


def scope(key):
    found = keys.scope_of(key) if key in keys.EVERY_KEY else EVERYWHERE
    return "" if found is EVERYWHERE else found.text


def described(settings):
    rows = [
        [f"`{key}`", found.description, found.kind.accepts, default(key, found), scope(key)]
        for key, found in settings.items()
    ]
    width = 5 if any(row[4] for row in rows) else 4
    return table(["Key", "Meaning", "Values", "Default", "Acts only"][:width], [row[:width] for row in rows])


def commands():
    group = click.Context(cli, info_name="socklab")
    for name in cli.list_commands(group):
        command = cli.get_command(group, name)
        context = click.Context(command, group, info_name=name)
        usage = " ".join(["socklab", name, *command.collect_usage_pieces(context)])
        yield f"### `{usage}`\n\n{command.get_short_help_str(200)}"
        records = [
            p.get_help_record(context)
            for p in command.params
            if isinstance(p, click.Option) and p is not VERBOSE
        ]
        if records:
            yield table(["Option", "Meaning"], [[f"`{option}`", text] for option, text in records])


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def page():
    fixed = [key for key, found in (keys.CASE_KEYS | keys.HOST_KEYS).items() if not found.shapes]
    parts = [
        "# Reference",
        "Every key of a scenario and every option of a command. `make reference` generates this page from "
        "the code.\n[scenarios.md](scenarios.md) explains how the keys combine, and [metrics.md](metrics.md) "
        "defines the results.",
        "## Settings",
        "A setting may stand at the top level, in a `[[case]]`, in `[sweep]` or after `--set`. "
        f"All shape the `case_id` except {listed(fixed)}.",
        "### Traffic\n\nA `[background]` takes these too.",
        described(keys.TRAFFIC_KEYS),
        "### Connection\n\nA `[background]` takes these too, and so does `[backend]`, for its own hop.",
        described(keys.HOP_KEYS),
        "### Time and measurement",
        described(keys.MEASUREMENT_KEYS),
        "### Roles\n\nAt the top level these apply to every role, "
        "and in `[sender]`, `[receiver]` or `[backend]` to one.",
        described(keys.ROLE_KEYS),
        "### Hosts\n\nAt the top level these apply to the host of every role, and under a role to its host.\n"
        "[tuning.md](tuning.md) explains them, and the permission that they need.",
        described(keys.HOST_KEYS),
        "### `[link]`\n\n`link = true` alone is a plain veth pair, and `link = false` switches the link off.",
        described(keys.LINK_KEYS),
        "### `[server]`\n\n[servers.md](servers.md) explains it. `server = false` switches it off.",
        described(keys.PROGRAM_KEYS["server"]),
        "### `[proxy]`\n\n`proxy = false` switches it off.",
        described(keys.PROGRAM_KEYS["proxy"]),
        "### Only in `[backend]`",
        described(keys.BACKEND_KEYS),
        "### Only in `[background]`",
        described(keys.BACKGROUND_KEYS),
        "## Keys of the whole scenario",
        described(
            {
                key: each
                for key, each in declarations(Scenario).items()
                if key not in keys.CaseTable.model_fields
            }
        ),
        f"Tables: {listed(TABLES)}.\n\nPlots: {listed(PLOTS)}.",
        "### `[search]`",
        described(declarations(Search)),
        "## Limits\n\nBeside the ranges above:",
        table(
            ["What", "At most"],
            [
                [
                    "A scenario, inventory or nightly file",
                    f"{MAX_FILE_BYTES // 1024} KiB, {MAX_NESTING} levels deep",
                ],
                ["Cases, before `exclude`", f"{MAX_CASES:,}"],
                ["Names in one `sysctl`, `offload`, `vars` or `env`", f"{host.MOST_NAMES}"],
                [
                    "Characters in one of their values; in a command",
                    f"{host.LONGEST_VALUE:,}; {host.LONGEST_COMMAND:,}",
                ],
                ["Characters in `server.request` or `server.body`", f"{programs.LONGEST_REQUEST:,}"],
                ["Cases times `repetitions`", f"{MAX_TRIALS:,}"],
                ["Entries of `exclude`, or of a `reference`", f"{MAX_RULES}"],
            ],
        ),
        "## Commands",
        "Every command also takes `-v` or `--verbose`, before or after its name, which "
        "[logs each step](commands.md#seeing-each-step).",
        *commands(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
