"""What the CPUs of a step's endpoints lost to other programs and to the hypervisor."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from socklab.figures import host_load
from socklab.measurement.endpoints import Endpoint, results_of


def lost_by_kernel(endpoints: Iterable[Endpoint], own_ns: Mapping[str, float]) -> dict[str, dict[str, float]]:
    """The times of `host_load.shares`. `own_ns` is the CPU time of all these endpoints on each kernel."""
    kernels = defaultdict(list)
    for endpoint in endpoints:
        kernels[endpoint.host.kernel_id].append(endpoint)
    lost = {}
    for kernel, together in kernels.items():
        cpus = {cpu for endpoint in together for cpu in endpoint.cpus_in_use}
        shortest = min(results_of(together), key=lambda result: result.head["host_load_ns"])
        before, after = shortest.head["host_load"]
        shares = host_load.shares(before, after, cpus, cpus, own_ns[kernel])
        lost[kernel] = {name: value for name, value in shares.items() if name.endswith("_ns")}
    return lost
