"""The graph of a repository's commits, as the search asks for it."""

from socklab.builds import git
from socklab.errors import InputError


class Commits:
    def __init__(self, repo: str) -> None:
        self._repo = repo

    def ends(self, good: str, bad: str) -> tuple[str, str]:
        """The full hashes of two revisions. Raises InputError unless the second descends from the first."""
        old, new = (git.resolve(self._repo, str(each)) for each in (good, bad))
        base = self.merge_base(old, new)
        if old == new:
            raise InputError(f"{good} and {bad} are the same commit; give an older one as the good one")
        if base == new:
            raise InputError(f"{good} comes after {bad}; give the good commit first")
        if base is None:
            raise InputError(
                f"{good} and {bad} have no common history; in a shallow clone, run `git fetch --unshallow`"
            )
        if base != old:
            raise InputError(
                f"{good} is not an ancestor of {bad}, so they may differ by a gain that only {good} has; "
                f"give their merge base {base[:12]} as the good commit"
            )
        return old, new

    def lacks_local_changes(self, revision: str) -> bool:
        return git.lacks_local_changes(self._repo, str(revision))

    def parents(self, commit: str) -> list[str]:
        return self._list("--parents", "--max-count=1", commit).split()[1:]

    def path(self, old: str, new: str) -> list[str]:
        """It follows first parents wherever those lead to `old`."""
        lines = self._list("--parents", "--ancestry-path", f"{old}..{new}").splitlines()
        parents = {commit: own for commit, *own in map(str.split, lines)}
        path = [new]
        while path[-1] != old:
            path.append(next(each for each in parents[path[-1]] if each in parents or each == old))
        return path[::-1]

    def merge_base(self, one: str, other: str) -> str | None:
        # This lists both commits and then their merge bases. `git merge-base` fails if there is none.
        bases = git.git(self._repo, "rev-parse", f"{one}...{other}", "--").split()
        return next((each[1:] for each in bases if each.startswith("^")), None)

    def count(self, old: str, new: str) -> int:
        return int(self._list("--count", f"{old}..{new}"))

    def subject(self, commit: str) -> str:
        return git.subject(self._repo, commit)

    def _list(self, *arguments: str) -> str:
        return git.git(self._repo, "rev-list", *arguments, "--")
