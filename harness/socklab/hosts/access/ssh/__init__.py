"""Reaching a host over SSH: the configuration, the two clients, and the two kinds of login shell."""
