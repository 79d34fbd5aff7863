"""The two ways to start the agent, each one file and an argv, and where those files are installed."""

from __future__ import annotations

import importlib.util
import platform
import sys
from pathlib import Path

import socklab
from socklab.errors import HostError
from socklab.hosts.access.shell import Shell
from socklab.scenario.inventory import HostEntry

# importlib.util would do this in fewer words, but importing it costs every trial milliseconds.
_LOAD_MODULE = (
    "import sys;from importlib.machinery import ExtensionFileLoader as L,ModuleSpec as S;"
    'p=sys.argv[1];l=L("_native",p);s=S("_native",l,origin=p);m=l.create_module(s);m.__spec__=s;'
    "l.exec_module(m);sys.exit(m.serve())"
)
_IN_THE_WHEELS = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
_GET_WHEEL = "install one of the wheels that `make wheels` builds on Linux"


def candidates(entry: HostEntry) -> tuple[str, ...]:
    """The launchers to try, in order. The inventory keys `agent` and `python` each imply one."""
    if entry.launcher != "auto":
        return (entry.launcher,)
    if entry.agent:
        return ("standalone",)
    return ("module",) if entry.python else ("module", "standalone")


def install(launcher: str, entry: HostEntry, shell: Shell) -> list[str]:
    """Puts a launcher's file on the host, and returns the argv that starts an agent."""
    if launcher == "module":
        module = module_file()
        return [shell.python(module.name), "-I", "-S", "-c", _LOAD_MODULE, shell.place(module)]
    return [shell.place(entry.agent or _standalone_for(entry, shell))]


def install_dynamic(entry: HostEntry, shell: Shell) -> list[str]:
    """The same for the standalone agent's dynamically linked twin, which is built beside it.

    An agent without one stands in for it, and says itself whether it can load a library.
    """
    usual = entry.agent or _standalone_for(entry, shell)
    twin = usual.with_name(f"{usual.name}-dynamic")
    return [shell.place(twin if twin.is_file() else usual)]


def require_controller() -> None:
    """Raises HostError if this installation can drive no host at all."""
    if sys.platform == "win32":
        raise HostError(
            "on Windows, socklab can read stored runs but cannot measure; run it under WSL, or on Linux or "
            "macOS, and open the results here"
        )
    build_id()


def module_file() -> Path:
    spec = importlib.util.find_spec("socklab._native")
    if spec is None or spec.origin is None:
        raise HostError("this installation has no native module (the Linux wheel has one)")
    return Path(spec.origin)


def standalone_file() -> Path:
    """The standalone agent for this machine."""
    if file := _installed(f"{_this_machine()}/socklab-agent"):
        return file
    raise HostError(
        "this installation lacks the standalone agent; install the static C and C++ libraries, "
        "then reinstall socklab from its source"
    )


def link_file() -> Path:
    if file := _installed(f"{_this_machine()}/socklab-link"):
        return file
    raise HostError(
        "this installation lacks the program that makes a private link on this machine; install socklab "
        "from its source on Linux"
    )


def build_id() -> str:
    """The hash of the sources from which this installation's agents were built."""
    if file := _installed("build-id"):
        return file.read_text(encoding="ascii").strip()
    raise HostError(
        "this installation has no agents, so it can load, show, compare, plot and report stored runs, but "
        f"cannot measure; {_GET_WHEEL}"
    )


def _installed(name: str) -> Path | None:
    """An editable install spreads the package over several folders."""
    return next(filter(Path.is_file, (Path(folder, "agents", name) for folder in socklab.__path__)), None)


def _this_machine() -> str:
    return f"{platform.system().lower()}-{platform.machine()}"


def _standalone_for(entry: HostEntry, shell: Shell) -> Path:
    build = f"{shell.platform}-{shell.arch}"
    if file := _installed(f"{build}/socklab-agent{'.exe' if shell.platform == 'windows' else ''}"):
        return file
    if shell.platform not in ("linux", "windows"):
        system = "macOS" if shell.platform == "darwin" else shell.platform
        raise HostError(
            f"{'this machine' if entry.is_local else 'the host'} runs {system}, and socklab has agents "
            "only for Linux and Windows; measure on such hosts, with --sender HOST --receiver HOST"
        )
    if build == _this_machine():
        return standalone_file()
    target = "agent-windows" if shell.platform == "windows" else f"agent ARCH={shell.arch}"
    remedy = f'build one (make {target}) and set agent = "FILE" in the inventory'
    raise HostError(
        f"the host is {shell.platform} on {shell.arch}, for which this installation has no agent; "
        + (f"{_GET_WHEEL}, or {remedy}" if build in _IN_THE_WHEELS else remedy)
    )
