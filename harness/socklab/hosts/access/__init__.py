"""Reaches a host and starts processes on it: on this machine, or over SSH."""
