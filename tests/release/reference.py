"""Generates docs/reference.md from the declarations of settings, metrics and commands: `make reference`."""

import itertools
import re
from pathlib import Path

import click

from socklab.cli import cli
from socklab.cli.verbose import VERBOSE
from socklab.results.plot_kinds import PLOTS
from socklab.scenario import Scenario, keys
from socklab.scenario.expand import MAX_CASES, MAX_TRIALS
from socklab.scenario.model import MAX_RULES, Search
from socklab.scenario.parsing import CaseTable, declarations
from socklab.scenario.toml_files import MAX_FILE_BYTES, MAX_NESTING
from socklab.settings import host_and_link, kinds, request_entries
from socklab.settings.declaration import Derived
from socklab.settings.needs import PERMISSIONS
from socklab.settings.scopes import EVERYWHERE
from socklab.workloads import TABLES, WORKLOADS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def values(key, setting):
    """What it accepts, with the default in bold."""
    accepts, default = setting.kind.accepts, setting.default
    if setting.kind is kinds.TRUTH and default is not None:
        return f"**{setting.kind.spell(default)}**"
    if default is None:
        return accepts
    text = default.text if isinstance(default, Derived) else setting.kind.spell(default)
    cell = (
        accepts.replace(f"`{text}`", f"**`{text}`**") if f"`{text}`" in accepts else f"{accepts}; **{text}**"
    )
    workloads = WORKLOADS.items() if setting is keys.AGENT_KEYS.get(key) else ()
    own = [f"**{each.defaults[key]}** in {name}" for name, each in workloads if key in each.defaults]
    return "; ".join([cell, *own])


def by_exception(found):
    """A list of most workloads is shorter as a list of the others."""
    others = [name for name in WORKLOADS if name not in re.findall(r"\w+", found[0])]
    return f"outside {' and '.join(others)}" if 0 < len(others) < 3 else found[0]


def scope(setting):
    workload = f"(?:{'|'.join(WORKLOADS)})"
    text = "" if setting.scope is EVERYWHERE else setting.scope.text
    return re.sub(rf"\bin {workload}(?:(?:,| or) {workload})+", by_exception, text)


def described(settings):
    rows = [[f"`{key}`", each.description, values(key, each), scope(each)] for key, each in settings.items()]
    heading = ["Key", "Meaning", "Values", "Acts only"]
    used = [column for column in range(len(heading)) if any(row[column] for row in rows)]
    return table([heading[column] for column in used], [[row[column] for column in used] for row in rows])


def sections():
    first = (keys.TRAFFIC, keys.CONNECTION, keys.MEASUREMENT, keys.PER_ROLE, keys.BACKEND)
    for section in dict.fromkeys([*first, *keys.SECTIONS]):
        if section.settings:
            yield from filter(None, [f"### {section.title}", section.about, described(section.settings)])


def keys_with(wanted):
    """Each once, under its shortest name."""
    rows = [key for key in keys.KEYS.values() if key.owner == key.section.owners[0]]
    return listed(key.path for key in rows if wanted(key.setting))


def options_of(command, context):
    options = [p for p in command.params if isinstance(p, click.Option) and p is not VERBOSE]
    records = (option.get_help_record(context) for option in options)
    return [(option, text.replace(", ".join(PLOTS), "see `plots` above")) for option, text in records]


def shortened(option, text):
    repeats = " Can be repeated."
    return f"`{option}`{' …' * (repeats in text)}", " ".join(text.replace(repeats, "").split())


def commands():
    """An option that means the same in several commands is described once."""
    group, found = click.Context(cli, info_name="socklab"), []
    for name in cli.list_commands(group):
        command = cli.get_command(group, name)
        context = click.Context(command, group, info_name=name)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        found.append((name, usage, command.get_short_help_str(200), options_of(command, context)))
    yield table(
        ["Command", "What it does"], [[f"`{' '.join([n, *usage])}`", text] for n, usage, text, _ in found]
    )
    takers = {}
    for name, _, _, options in found:
        for record in options:
            takers.setdefault(record, []).append(name)
    rows, order = [], list(takers.values())
    by_command = sorted(takers, key=lambda record: order.index(takers[record]))
    for names, records in itertools.groupby(by_command, takers.get):
        rows += [
            [", ".join(names) * (number == 0), *shortened(*record)] for number, record in enumerate(records)
        ]
    yield table(["Command", "Option", "Meaning"], rows)


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def keys_that_need(permission):
    return keys_with(lambda setting: any(need.permission == permission for need in setting.needs))


def page():
    needing = [f"`--allow {name}` for {keys_that_need(name)}" for name in PERMISSIONS]
    parts = [
        "# Reference",
        "Every key of a scenario and every option of a command, generated by `make reference`. "
        "[scenarios.md](scenarios.md) explains how the keys combine, and [metrics.md](metrics.md) "
        "defines the results.",
        "## Settings",
        "- A setting may stand at the top level, in a `[[case]]`, in `[sweep]` or after `--set`.\n"
        "- Defaults are in bold. A key with only **true** or **false** takes both.\n"
        f"- The tables {listed(keys.SWITCHED_TABLES)} can be switched off, as in `link = false`, which is "
        "short for `link.enabled = false`.\n"
        f"- All shape the `case_id` except {keys_with(lambda each: not each.shapes)}.\n"
        f"- A scenario may need {'; and '.join(needing)}.",
        *sections(),
        "## Keys of the whole scenario",
        described({k: each for k, each in declarations(Scenario).items() if k not in CaseTable.model_fields}),
        f"`table` is one of {listed(TABLES)}.\n\n`plots` are among {listed(PLOTS)}.",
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
                ["Names in one `sysctl`, `offload`, `vars` or `env`", f"{host_and_link.MOST_NAMES}"],
                [
                    "Characters in one of their values; in a command",
                    f"{host_and_link.LONGEST_VALUE:,}; {host_and_link.LONGEST_COMMAND:,}",
                ],
                ["Characters in `server.request` or `server.body`", f"{request_entries.LONGEST_REQUEST:,}"],
                ["Cases times `repetitions`", f"{MAX_TRIALS:,}"],
                ["Entries of `exclude`, or of a `reference`", f"{MAX_RULES}"],
            ],
        ),
        "## Commands",
        "Every command also takes `-v` or `--verbose`, before or after its name, which logs each step. "
        "An option with … can be repeated.",
        *commands(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
