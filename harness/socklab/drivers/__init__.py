"""What plays a role in a trial. A trial knows only `Driver`."""

from socklab.drivers.agent import AgentDriver
from socklab.drivers.driver import Driver, Hop, Messages, Turn
from socklab.drivers.program import ProgramDriver
from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint

__all__ = ["Driver", "Hop", "Messages", "Turn", "open_driver"]


def open_driver(endpoint: Endpoint[Host], messages: Messages) -> Driver:
    """Launches what plays this endpoint's role, without waiting for it."""
    return (ProgramDriver if endpoint.program else AgentDriver)(endpoint, messages)
