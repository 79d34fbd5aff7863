"""Puts the agent on a host, starts it, and exchanges frames with it."""
