"""Hosts and their agents: reaching a machine, putting the agent there, talking to it, and locking it."""

from socklab.hosts.agent import Agent, Inbox
from socklab.hosts.frames import Frame
from socklab.hosts.host import Host, open_hosts
from socklab.hosts.lock import lock_hosts

__all__ = ["Agent", "Frame", "Host", "Inbox", "lock_hosts", "open_hosts"]
