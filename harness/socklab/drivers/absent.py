"""Stands in the receiver's place for a client without a [server]. It only says where that place is."""

from socklab.drivers import events, routing
from socklab.drivers.driver import Driver
from socklab.settings import Settings


class AbsentDriver(Driver):
    def prepare(self, settings: Settings, server: Driver | None) -> None:
        address = routing.bound_address(self.group, self.endpoint)
        self.tell(events.Listening({"address": address, "port": settings.port}), events.Ready({}))


DRIVER = AbsentDriver
