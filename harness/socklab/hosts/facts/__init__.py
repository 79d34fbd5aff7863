"""Parses the raw text of /proc, /sys and netlink that an agent returns. Nothing here reaches a host."""

from socklab.hosts.facts.host_facts import RDMA_CORE_THAT_HANGS, rdma_core_release

__all__ = ["RDMA_CORE_THAT_HANGS", "rdma_core_release"]
