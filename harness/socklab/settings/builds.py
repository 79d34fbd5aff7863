"""The settings of [build]: a revision of a git repository, and the command that builds it."""

from dataclasses import dataclass

from socklab.settings import kinds
from socklab.settings.declaration import setting
from socklab.settings.host_and_link import COMMAND
from socklab.settings.kinds import Kind
from socklab.settings.needs import NOTHING, RUNS, Need
from socklab.settings.paths import PATH
from socklab.settings.quantities import shown

CHECKOUT = "checkout"
"""The variable that holds the build's folder on a role's host."""
CONTROLLER = "controller"
"""In the place of a role, for what runs where socklab was started. It has the top level's `vars`."""


def _revision(value: object) -> str:
    if isinstance(value, bool | float):  # the tag 1.10 and the hash 1234e56 have lost their spelling
        raise ValueError(f"{shown(value)} was not read as text; write the revision in quotes")
    text = str(kinds.text(255).parse(value))
    if text.startswith("-"):
        raise ValueError(f"{shown(value)} is not a revision; give a branch, a tag or a hash")
    return text


@dataclass(kw_only=True)
class BuildSettings:
    """The id has the revision as it was written, so a branch has one history while it moves."""

    repo: str = setting(
        "A git repository on the controller, or any folder in it",
        PATH,
        shapes=False,
        role=CONTROLLER,
        needs=(Need("commands", "check out the repository {value}"),),
    )
    revision: str = setting(
        "What to build",
        Kind("a branch, a tag, a hash or another git revision", _revision),
        "HEAD",
        needs=NOTHING,
    )
    command: str | None = setting(
        "Builds it, once, at the top of a checkout of its own",
        COMMAND,
        filled="command",
        role=CONTROLLER,
        needs=RUNS,
    )
    timeout_ns: int = setting(
        "How long the command may take", kinds.time("1s", "24h"), "3600s", shapes=False, needs=NOTHING
    )
