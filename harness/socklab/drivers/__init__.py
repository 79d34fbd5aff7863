"""What plays a role in a trial. A trial knows only `Driver`.

Each kind is a module or a package here that names its class `DRIVER`. A tool's has the name by which the key
`tool` chooses it.
"""

from importlib import import_module

from socklab.drivers.driver import Context, Driver, Turn
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint

__all__ = ["Context", "Driver", "Turn", "driver_for"]


def driver_for(endpoint: Endpoint[Host], context: Context) -> Driver:
    """Nothing is started yet."""
    if endpoint.program and endpoint.program.command:
        kind = "client" if endpoint.role == "sender" else "program"
    elif endpoint.program:
        kind = "external" if endpoint.program.address else "absent"
    else:
        kind = "agent" if endpoint.settings.tool == "socklab" else endpoint.settings.tool
    driver: Driver = import_module(f"{__name__}.{kind}").DRIVER(endpoint, context)
    return driver
