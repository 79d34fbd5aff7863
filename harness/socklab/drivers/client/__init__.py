"""Runs the user's own client, and reads its metrics from what it prints."""

from socklab.drivers.client.client_driver import ClientDriver

DRIVER = ClientDriver
