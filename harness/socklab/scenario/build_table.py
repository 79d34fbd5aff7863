"""What is particular to [build]."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.settings.builds import CHECKOUT, BuildSettings


class _BuildTable(OptionalTable[BuildSettings]):
    stores_defaults = suits_patterns = True

    def build(self, fields: dict[str, Any], case: RestOfCase) -> BuildSettings:
        if not fields["repo"]:
            raise BadKeyError("build", 'needs a repo; write repo = "." for the one that holds the scenario')
        return super().build(fields, case)

    def check(self, values: BuildSettings, case: RestOfCase) -> None:
        if any(CHECKOUT in case.host_settings(role).vars for role in case.host_roles):
            raise BadKeyError(f"vars.{CHECKOUT}", f"[build] supplies {{{CHECKOUT}}}; choose another name")


BUILD = _BuildTable("build", BuildSettings, "[builds.md](builds.md) explains it.")
