"""The status, the reason and the stored findings follow from what was handed in, whatever its order."""

import errno
import itertools
from types import SimpleNamespace

import pytest

import socklab
from socklab.builder import ResultBuilder
from socklab.checks import rsocket_failures
from socklab.checks.subjects import GroupTraffic
from socklab.measurement.endpoints import Endpoint, Group
from socklab.results.findings import (
    Finding,
    codes_of,
    degraded,
    failed,
    findings_of,
    hint,
    unsupported,
    warning,
)
from socklab.store import RunWriter, StoredRun

NOTE = warning("drift", "it moved", "Wait.")
LOST = degraded("messages_lost", "2 were lost", "Look for drops.")
GUESS = hint("packet_too_large", "the packets may be too large")
DIED = failed("agent_ended", "the receiver died", root=True)
CLOSED = failed("peer_closed", "the peer closed")
LACKING = unsupported("it has no engine", "Use another.")


def built(*findings):
    builder = ResultBuilder({"case": "a", "case_id": "a", "repetition": 0})
    builder.add(*findings)
    return builder.build()


@pytest.mark.parametrize(
    ("findings", "status", "reason", "kept"),
    [
        ([], "ok", None, []),
        ([NOTE, NOTE, GUESS], "ok", None, [NOTE]),
        ([NOTE, LOST, GUESS], "degraded", LOST.cause, [LOST, NOTE]),
        (
            [LOST, GUESS, CLOSED, DIED],
            "failed",
            "the receiver died; the peer closed; the packets may be too large",
            [DIED, CLOSED, GUESS],
        ),
        ([DIED, LOST, LACKING], "unsupported", "it has no engine. Remedy: Use another.", [LACKING]),
    ],
)
def test_the_worst_findings_set_the_status(findings, status, reason, kept):
    for order in itertools.permutations(findings):
        row = built(*order).row
        assert (row["status"], row["reason"]) == (status, reason)
        assert [(it.severity, it.code) for it in findings_of(row)] == [(it.severity, it.code) for it in kept]
        assert [each["code"] for each in row["warnings"]] == [each.code for each in kept if each.remedy]


def test_the_store_keeps_the_causes_that_the_reason_has_no_room_for(tmp_path):
    capped = [
        degraded("buffer_capped", f"buffer {number} was capped", "Ask for less.") for number in range(3)
    ]
    writer = RunWriter.create(tmp_path, "run", {})
    writer.add(built(*capped, LOST))
    writer.finish()
    (row,) = StoredRun.open(writer.folder).rows
    assert LOST.cause not in row["reason"]
    assert findings_of(row) == [*capped, LOST]


@pytest.mark.parametrize("findings", [[NOTE], [LOST, NOTE], [LACKING]])
def test_an_older_row_gives_the_same_findings(findings):
    assert findings_of(built(*findings).row | {"findings": None}) == findings


@pytest.mark.parametrize("status", ["failed", "degraded"])
def test_an_older_row_without_a_code_has_its_status_for_one(status):
    row = built(NOTE).row | {"findings": None, "status": status, "reason": "it broke"}
    assert (codes_of(row, status), codes_of(row, "warning")) == ([status], ["drift"])


@pytest.mark.parametrize(
    ("code", "details", "expected"),
    [
        ("call_failed", {"errno": errno.ENOMEM}, ["rdma_locked_memory"]),
        ("unreachable", {"errno": errno.ECONNREFUSED}, ["preload_one_sided"]),
        ("agent_ended", {"signal": 11}, ["rdma_library_hangs"]),
        ("agent_ended", {"signal": 9}, []),
        ("preload_not_loaded", {}, []),
    ],
)
def test_a_failure_over_rsockets_is_explained_without_its_words(code, details, expected):
    (case,) = socklab.Scenario(preload="/usr/lib/librspreload.so").cases()
    host = SimpleNamespace(name="a", facts={"librdmacm": "/usr/lib/librdmacm.so.1.3.44.0"})
    ends = [[Endpoint(role, 0, host, case.settings(role), background=False)] for role in case.roles]
    group, failure = Group(*ends, None), Finding("failed", code, "", details=details)
    found = rsocket_failures.check_traffic(GroupTraffic(group, {}, [group], False, [failure]))
    assert [each.code for each in found] == expected
