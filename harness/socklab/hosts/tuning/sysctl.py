"""A sysctl, written through /proc/sys so that the host needs no tool."""

import shlex
from fnmatch import fnmatchcase

from socklab.hosts.tuning.change import BY_HAND, SettingChange, Target, restoring, run_script
from socklab.settings.host_and_link import is_machine_wide, spelled, sysctl_path

_IRREVERSIBLE = {
    "it is an action, and not a setting": """*.flush vm.drop_caches vm.compact_memory vm.stat_refresh
        fs.binfmt_misc.*""",
    "the kernel does not let it be set back": """kernel.modules_disabled kernel.kexec_load_*
        kernel.unprivileged_bpf_disabled kernel.yama.ptrace_scope kernel.tainted
        net.netfilter.nf_hooks_lwtunnel net.vsock.child_ns_mode""",
    "the kernel resets other settings with it": """net.ipv4.ip_forward net.ipv?.conf.all.forwarding
        net.ipv6.conf.*.forwarding net.ipv6.conf.all.addr_gen_mode
        net.ipv6.conf.all.ignore_routes_with_linkdown *.stable_secret""",
    "the kernel removes addresses with it": "*.disable_ipv6",
}
_ONLY_FOR_NEW = "it acts only on devices that are made later"
_IDLE = {
    "net.core.default_qdisc": (_ONLY_FOR_NEW, 'set the interface\'s own qdisc, as in qdisc = "fq"'),
    "net.core.rps_default_mask": (_ONLY_FOR_NEW, f"for the interface's own `rps_cpus`, {BY_HAND}"),
    "net.ipv?.conf.default.* net.ipv?.neigh.default.*": (_ONLY_FOR_NEW, "write {interface} for `default`"),
    "net.ipv4.tcp_low_latency net.ipv4.tcp_fack": ("Linux has ignored it since 4.15", "leave it out"),
}
"""The kernel takes these and shows them, but they do nothing to a trial. Each has the reason and a remedy."""
_NEIGHBOUR_TABLE = "net.ipv?.neigh.default.gc_*"
"""Despite their place, these are the limits of the whole table, and act at once."""
_RESET_TOGETHER = {
    "net.ipv4.tcp_congestion_control": "net.ipv4.tcp_allowed_congestion_control",
    "vm.dirty_bytes": "vm.dirty_ratio",
    "vm.dirty_background_bytes": "vm.dirty_background_ratio",
    "vm.overcommit_kbytes": "vm.overcommit_ratio",
}
"""Writing the first changes the second. The pairs in `vm` also do that the other way round."""
_RESET_TOGETHER |= {second: first for first, second in _RESET_TOGETHER.items() if first.startswith("vm.")}


def _path_of(target: Target, key: str) -> str:
    return sysctl_path(key.removeprefix("sysctl.")).replace("{interface}", target.interface)


def is_writable(target: Target, key: str) -> bool:
    """A network namespace lacks most sysctls of the whole machine, and shows the others read-only."""
    return run_script(target.host, f"[ -w {shlex.quote(_path_of(target, key))} ]").status == 0


def restoring_sysctl(path: str, before: str) -> str:
    return restoring(f"cat {shlex.quote(path)}", before, _writing(path, before.rstrip("\n")))


def _writing(path: str, text: str) -> str:
    """Through cat, which unlike the shell says why the kernel refused."""
    return f"printf '%s\\n' {shlex.quote(text)} | cat >{shlex.quote(path)}"


class Sysctl(SettingChange):
    order = 4
    remedy = "check the name and the value with `sysctl` on the host"

    def inspect(self) -> None:
        self.path = _path_of(self._target, self.key)
        for patterns, (why, remedy) in _IDLE.items():
            if self._is_one_of(patterns) and not self._is_one_of(_NEIGHBOUR_TABLE):
                raise self._refused(why, remedy)
        for why, patterns in _IRREVERSIBLE.items() if self._undoes or is_machine_wide(self.key) else ():
            if self._is_one_of(patterns):
                raise self._refused(f"it could not be restored exactly, because {why}", BY_HAND)
        path = shlex.quote(self.path)
        self._before = self._run(f"[ ! -e {path} ] || {{ echo found; cat {path}; }}").partition("found\n")[2]
        if not self._before:
            remedy = "check the name, load the module that has it, or set it outside the network namespace"
            raise self._refused("the kernel has no such sysctl here", remedy)
        if self._before.count("\n") > 1:
            raise self._refused("its value has several lines, which cannot be written back", "leave it out")
        self.undo = restoring_sysctl(self.path, self._before)
        if other := _RESET_TOGETHER.get(self.name):
            # The kernel takes no 0 for the one of a pair that is not in use, so both are checked at the end.
            second = restoring_sysctl(sysctl_path(other), self._run(f"cat {sysctl_path(other)}"))
            self.undo = f"({self.undo}) 2>/dev/null; ({second}) && ({self.undo})"

    def _is_one_of(self, patterns: str) -> bool:
        return any(fnmatchcase(self.name, pattern) for pattern in patterns.split())

    def reserve_undo(self) -> None:
        """If a write in a private link does reach the whole machine, the machine puts its own value back."""
        if (machine := self._target.machine) and is_machine_wide(self.key):
            outside = run_script(machine, f"cat {shlex.quote(self.path)}")
            if outside.status == 0:
                run_script(machine, ":", restoring_sysctl(self.path, outside.output))

    def apply(self) -> None:
        """The value is read again, since an earlier change may have reset it."""
        path, text = shlex.quote(self.path), spelled(self.asked)
        unchanged = f'set -f; set -- $(cat {path}); [ "$*" = {shlex.quote(text)} ]'
        self._run(f"{unchanged} || {_writing(self.path, text)}", self.undo)

    @property
    def original(self) -> str:
        """The value that `inspect` found."""
        return " ".join(self._before.split())

    def put_back(self) -> None:
        """Undoes the change now, and leaves the host's other changes in place. Raises Refused."""
        self._run(self.undo, self.undo)

    def read_back(self) -> None:
        found = " ".join(self._run(f"cat {shlex.quote(self.path)}").split())
        self.effective = (
            self.asked if found == spelled(self.asked) else int(found) if found.isdecimal() else found
        )

    def require_in_effect(self) -> None:
        """The kernel rounds some values and completes others, so the trial runs and says so."""

    def _remedy_for_permission(self) -> str:
        if not self._undoes:
            return "this sysctl belongs to the whole machine, so set it there before the run"
        return super()._remedy_for_permission() + "; some sysctls cannot be set inside a network namespace"
