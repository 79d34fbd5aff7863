"""iperf3: reads its JSON, turns that into our figures, runs it for a trial, and imports its results."""

from socklab.drivers.iperf3.iperf3_tool import Iperf3

DRIVER = Iperf3
