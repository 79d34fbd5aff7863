"""Connects to hosts, starts agents and commands on them, undoes changes to them, and locks them."""

from socklab.hosts.agent.channel import Agent, Inbox
from socklab.hosts.agent.frames import Frame
from socklab.hosts.attendance import roll_call
from socklab.hosts.concurrency import side_by_side
from socklab.hosts.connecting import open_hosts
from socklab.hosts.host import Host
from socklab.hosts.lock import lock_hosts

__all__ = ["Agent", "Frame", "Host", "Inbox", "lock_hosts", "open_hosts", "roll_call", "side_by_side"]
