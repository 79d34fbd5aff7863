"""Calls git. Nothing here writes to the user's repository, or runs its hooks."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from socklab.errors import InputError
from socklab.hosts.access.process import one_line

Folder = str | os.PathLike[str]

_OF_ONE_REPOSITORY = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|(INDEX|GRAFT|SHALLOW)_FILE|PREFIX|NAMESPACE|CONFIG"
    r"|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|QUARANTINE_PATH)"
)
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "log.showSignature=false")
_VARIABLES = {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": ""}
"""A partial clone would fetch a missing commit, through any program that its own settings name."""
_SUBMODULE_MODE = "160000"


def environment() -> dict[str, str]:
    """Without what git sets for a hook, which would turn every call on the user's own index and refs."""
    return {name: value for name, value in os.environ.items() if not _OF_ONE_REPOSITORY.fullmatch(name)}


def _is_submodule_store(folder: Path) -> bool:
    return "modules" in folder.parts and all(os.path.lexists(folder / name) for name in ("HEAD", "objects"))


def _call(repo: Folder, *arguments: str, given: str = "") -> subprocess.CompletedProcess[bytes]:
    # A removed submodule's folder in .git still names its work tree, and git would stop for want of that.
    tree = ["--work-tree=."] if _is_submodule_store(Path(repo)) else []
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", os.fspath(repo), *tree, *settings, *arguments],
            input=os.fsencode(given),
            capture_output=True,
            env=environment() | _VARIABLES,
            check=False,
        )
    except OSError as error:
        raise InputError(f"[build] needs git, which cannot start ({error.strerror}); install it") from None


def git(repo: Folder, *arguments: str, given: str = "") -> str:
    """What it prints, without the last line break. `given` is its input. Raises InputError if it fails."""
    done = _call(repo, *arguments, given=given)
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"))[-500:]
        raise InputError(f"git {arguments[0]} failed in {repo}: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def resolve(repo: Folder, revision: str) -> str:
    """The full hash of the one commit that a revision names. Raises InputError."""
    git(repo, "rev-parse", "--git-dir")
    found = revision
    for suffix in ("", "^{commit}"):  # in one step, the suffix would become part of a search such as ":/fix"
        if found.startswith("-") or "\0" in found:
            raise InputError(f"{revision!r} is not a revision; give a branch, a tag or a hash")
        done = _call(repo, "rev-parse", "--verify", found + suffix)
        if b"is ambiguous" in done.stderr:
            raise InputError(
                f"{revision!r} has several meanings in {repo}; write heads/NAME, tags/NAME or a longer hash"
            )
        found = done.stdout.decode(errors="replace").strip()
        if done.returncode or not re.fullmatch(r"[0-9a-f]{40,64}", found):
            raise InputError(
                f"{revision!r} names no commit in {repo}; check its spelling, or fetch it. "
                "A fresh clone has other branches only as origin/NAME, and a shallow one not at all"
            )
    return found


def subject(repo: Folder, commit: str) -> str:
    """The first line of a commit's message, as printable text."""
    text = git(repo, "log", "-1", "--encoding=UTF-8", "--format=%s", "--end-of-options", commit, "--")
    return one_line(text)


def lacks_local_changes(repo: Folder, revision: str) -> bool:
    """Whether the revision is HEAD or the current branch, while tracked files differ from it.

    git runs the filters that the repository's own settings name, so this needs the user's permission.
    """
    if git(repo, "rev-parse", "--is-inside-work-tree") != "true":
        return False
    named, current = (
        _call(repo, "rev-parse", "--symbolic-full-name", it).stdout for it in (revision, "HEAD")
    )
    return named == current and bool(git(repo, "status", "--porcelain", "--untracked-files=no"))


def check_out(repo: Folder, commit: str, folder: Path) -> None:
    """Makes a new repository that borrows the objects of `repo`, so `git describe` works in a build.

    `git worktree` would leave entries in `repo`, and `git clone` omits commits of a shallow one.
    """
    source = Path(repo, git(repo, "rev-parse", "--git-common-dir")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--template=", f"--object-format={git(repo, 'rev-parse', '--show-object-format')}")
    (folder / ".git/objects/info/alternates").write_bytes(os.fsencode(source / "objects") + b"\n")
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", folder / ".git/shallow")
    tags = git(repo, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    git(folder, "update-ref", "--stdin", given=tags and f"{tags}\n")
    git(folder, "config", "remote.origin.url", str(source))  # where Git LFS finds its files
    git(folder, "update-ref", "--no-deref", "HEAD", commit)
    try:
        git(folder, "reset", "--hard", "--no-recurse-submodules")
    except InputError:
        if any(source.glob("objects/pack/*.promisor")):
            raise InputError(
                f"{repo} is a partial clone that may lack files of {commit[:12]}; clone it without --filter"
            ) from None
        raise
    for name, path, pinned in _submodules(folder):
        homes = _homes_of_submodule(repo, name, path)
        if home := next((each for each in homes if _has_commit(each, pinned)), None):
            check_out(home, pinned, folder / path)
        elif homes or not _is_optional(folder, name):
            raise InputError(
                f"{repo} lacks commit {pinned[:12]} of the submodule {path}; "
                "run `git submodule update --init --recursive` there, or fetch in the submodule"
            )


def _submodules(checkout: Path) -> list[tuple[str, str, str]]:
    """The name, the path and the commit of each."""
    listed = _call(checkout, "config", "-z", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    pairs = (entry.partition("\n") for entry in os.fsdecode(listed.stdout).split("\0"))
    names = {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in pairs}
    entries = (entry.partition("\t") for entry in git(checkout, "ls-files", "-z", "--stage").split("\0"))
    return [
        (names[path], path, about.split()[1])
        for about, _, path in entries
        if about.startswith(_SUBMODULE_MODE) and path in names
    ]


def _homes_of_submodule(repo: Folder, name: str, path: str) -> list[Path]:
    """git keeps a submodule under its name, also after a later commit has moved or removed it."""
    folders = (git(repo, "rev-parse", option) for option in ("--git-dir", "--git-common-dir"))
    stores = [Path(repo, folder, "modules", name) for folder in folders]
    tree = Path(repo, os.fsdecode(_call(repo, "rev-parse", "--show-cdup").stdout).strip(), path)
    return [home for home in (*stores, tree) if (home / (".git" if home is tree else "HEAD")).exists()]


def _has_commit(repo: Folder, commit: str) -> bool:
    return _call(repo, "cat-file", "-e", f"{commit}^{{commit}}").returncode == 0


def _is_optional(checkout: Path, name: str) -> bool:
    """`git submodule update` leaves such a submodule out."""
    mode = _call(checkout, "config", "--file=.gitmodules", "--get", f"submodule.{name}.update")
    return mode.stdout.strip() == b"none"
