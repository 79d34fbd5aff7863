"""What a trial makes of a server or a proxy: its output, and what the reader should know."""

from collections.abc import Iterator

from socklab.hosts import Host
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.trial import Row, TrialWarning
from socklab.trial import program_cpu


def role_columns(endpoint: Endpoint[Host]) -> Row:
    if not (endpoint.program and endpoint.result):
        return {}
    report = endpoint.result.head["program"]
    record = {"key": endpoint.title, "command": report["command"], "status": report["status"]}
    return {"commands": [record | {"output": report["output"], "truncated": report["truncated"]}]}


def find_warnings(group: Group[Host], row: Row) -> Iterator[TrialWarning]:
    yield from program_cpu.find_warnings(group, row)
