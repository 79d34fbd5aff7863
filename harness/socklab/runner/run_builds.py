"""The builds of one run. Each revision is resolved once, and all are built before the first trial."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from socklab.builds import git
from socklab.builds.cache import Build, Cache
from socklab.builds.delivery import bring
from socklab.builds.recipe import Recipe
from socklab.errors import BadKeyError, InputError, StoreError
from socklab.hosts import Host
from socklab.hosts.access.process import last_words
from socklab.results.findings import Finding, failed, warning
from socklab.results.manifest import BuildEntry
from socklab.results.trial import Row
from socklab.scenario import Case
from socklab.scenario.variables import fill_command
from socklab.settings.builds import CHECKOUT, CONTROLLER
from socklab.settings.quantities import SECOND_NS
from socklab.store.writer import RunWriter

_Wanted = tuple[str, str, str | None]
"""A repository, a revision as it was written, and a command with its variables filled in."""


@dataclass
class CaseBuild:
    """What the trials of a case know of its build."""

    entry: BuildEntry
    recipe: Recipe
    build: Build = field(init=False)
    failures: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    @property
    def columns(self) -> Row:
        return {"build_commit": self.entry["commit"], "build_subject": self.entry["subject"]}

    def bring(self, case: Case, placed: Iterable[tuple[str, Host]]) -> dict[str, dict[str, str]]:
        """The variables of each host that needs the build. Raises HostError and Refused."""
        uses: dict[Host, list[str]] = {}
        for role, host in placed:
            if texts := case.uses_of_checkout(role):
                uses.setdefault(host, []).extend(texts)
        return {host.name: {CHECKOUT: bring(self.build, host, texts)} for host, texts in uses.items()}


class RunBuilds:
    """Close it after the last trial."""

    def __init__(
        self, cases: Sequence[Case], stored: Sequence[BuildEntry], *, permitted: bool = True
    ) -> None:
        """A resumed run keeps the commits that it has `stored`. Raises InputError for a bad revision.

        Unless commands are `permitted`, the working tree is not looked at.
        """
        self._builds: dict[_Wanted, CaseBuild] = {}
        self._cache: Cache | None = None
        earlier = {(each["repo"], each["revision"], each["command"]): each for each in stored}
        resolve = cache(git.resolve)
        for case in cases:
            if not (wanted := _wanted(case)) or wanted in self._builds:
                continue
            try:
                entry = earlier.get(wanted) or _entry(wanted, resolve(*wanted[:2]), case, permitted)
            except InputError as problem:
                raise BadKeyError("build", problem) from None
            assert case.build
            variables, timeout_s = case.host_settings(CONTROLLER).vars, case.build.timeout_ns / SECOND_NS
            recipe = Recipe(
                wanted[0], entry["commit"], case.build.command, variables, timeout_s, case.secrets
            )
            self._builds[wanted] = CaseBuild(entry.copy(), recipe)

    @property
    def entries(self) -> list[BuildEntry]:
        return [each.entry for each in self._builds.values()]

    def of(self, case: Case) -> CaseBuild | None:
        return self._builds[wanted] if (wanted := _wanted(case)) else None

    def make(self, writer: RunWriter, say: Callable[[str], None]) -> None:
        """Stores the output of each build. Raises StoreError if the cache cannot be written."""
        if not self._builds:
            return
        self._cache = builds = Cache()
        made: dict[str, Build] = {}
        try:
            keys = [builds.key_of(each.recipe) for each in self._builds.values()]
            for each, key in zip(self._builds.values(), keys, strict=True):
                entry, earlier = each.entry, each.entry.get("key")
                if earlier and earlier != key and (found := builds.find(earlier)):
                    key, made[earlier] = earlier, found
                is_new = key not in made
                if is_new:
                    announce = partial(say, f"Building {_named(entry)}: {entry['subject']}")
                    made[key] = builds.get(key, each.recipe, announce)
                each.build = build = made[key]
                entry["rebuilt"] = entry.get("rebuilt", False) or earlier not in (None, key)
                entry["cached"] = entry.get("cached", True) and (build.cached or not is_new)
                entry["key"], entry["error"] = key, build.attempt.error
                entry["log"] = f"build-{entry['commit'][:12]}-{key[:6]}.log"
                writer.attach(entry["log"], build.attempt.output)
                writer.update(builds=self.entries)
                each.failures, each.warnings = _failures(entry, build), _warnings(entry)
                for found_out in each.warnings:
                    say(f"Warning: {found_out.cause}.")
            builds.trim()
        except OSError as error:
            raise StoreError(
                f"The builds in {builds.folder} cannot be written ({error}). "
                "Free some space there, or set SOCKLAB_BUILD_CACHE to another folder."
            ) from error

    def close(self) -> None:
        if self._cache:
            self._cache.close()


def _wanted(case: Case) -> _Wanted | None:
    if not (case.build and case.uses_build):
        return None
    command = case.build.command and fill_command(case.build.command, case.host_settings(CONTROLLER).vars)
    return case.build.repo, case.build.revision, command


def _entry(wanted: _Wanted, commit: str, case: Case, permitted: bool) -> BuildEntry:
    repo, revision, command = wanted
    return {
        "repo": repo,
        "revision": revision,
        "command": command,
        "commit": commit,
        "subject": case.secrets.scrub(git.subject(repo, commit)),
        "uncommitted": permitted and git.lacks_local_changes(repo, revision),
    }


def _named(entry: BuildEntry) -> str:
    short = entry["commit"][:12]
    return short if entry["commit"].startswith(entry["revision"]) else f"{entry['revision']} ({short})"


def _failures(entry: BuildEntry, build: Build) -> list[Finding]:
    if not build.attempt.error:
        return []
    said = last_words(build.attempt.output)
    cause = f"the build of {_named(entry)} {build.attempt.error}" + (f": {said}" if said else "")
    return [failed("build_failed", cause, f"Its output is in {entry['log']}, in the run's folder.")]


def _warnings(entry: BuildEntry) -> list[Finding]:
    found = []
    if entry["uncommitted"]:
        cause = f"the working tree has changes that are not committed, and so not in {_named(entry)}"
        found.append(warning("uncommitted_changes", cause, "Commit them to measure them."))
    if entry["rebuilt"]:
        cause = f"{_named(entry)} was built again, with other tools or variables than when the run began"
        found.append(warning("build_changed", cause, "Start a new run if they change the program."))
    return found
