"""Checks whether a host can be profiled, by trying it for a moment."""

from socklab.doctor.checks import Check
from socklab.errors import HostError
from socklab.hosts import Host, profiler
from socklab.hosts.commands import NOT_FOUND

_TIMEOUT_S = 60


def check_profiling(host: Host) -> Check:
    if host.platform != "linux":
        return Check("profile", "unavailable", "perf needs Linux", "use a Linux host for profile = true")
    try:
        tried = host.run(f"{profiler.RECORD} -o - true >/dev/null", timeout_s=_TIMEOUT_S)
    except HostError as error:
        return Check("profile", "unavailable", str(error), "try `perf record -a -g true` there")
    if tried.status == NOT_FOUND:
        return Check("profile", "unavailable", "perf is not installed", profiler.INSTALLATION)
    if tried.status != 0:
        finding = f"perf cannot sample the CPUs: {profiler.gist(tried.errors)}"
        return Check("profile", "unavailable", finding, profiler.PERMISSION)
    return Check("profile", "ok", "perf can sample user space and the kernel")
