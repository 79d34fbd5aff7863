"""sockperf: runs it for a trial, and makes our figures from its log of every round trip."""

from socklab.drivers.sockperf.sockperf_tool import Sockperf

DRIVER = Sockperf
