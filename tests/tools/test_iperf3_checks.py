"""iperf3's results are checked against themselves. These reports are generated, so the truth is known."""

import json

import pytest

from socklab.drivers.iperf3.result_files import read_files

SIZE = 500


def server_report(seconds, version="3.12", error=None, start=None, **test):
    """A UDP server's report. Each second is (arrived, sequence numbers, gaps, jitter in ms)."""
    keys = ("bytes", "packets", "lost_packets", "jitter_ms")
    streams = [
        {"start": n, "end": n + 1} | dict(zip(keys, (SIZE * arrived, *rest), strict=True))
        for n, (arrived, *rest) in enumerate(seconds)
    ]
    summary = streams[-1] | {key: sum(each[key] for each in streams) for key in ("packets", "lost_packets")}
    asked = {"protocol": "UDP", "num_streams": 1, "blksize": SIZE, "duration": len(seconds), "reverse": 0}
    head = {"version": f"iperf {version}", "system_info": "Linux b", "timestamp": {"timesecs": 1_750_000_000}}
    head |= {"accepted_connection": {"host": "192.0.2.7"}, "test_start": asked | test} | (start or {})
    report = {"start": head, "intervals": [{"streams": [each]} for each in streams]}
    return (
        report | {"end": {"streams": [{"udp": summary | {"bytes": 0}}]}} | ({"error": error} if error else {})
    )


@pytest.fixture
def imported(tmp_path):
    def read(report):
        (tmp_path / "report.json").write_text(json.dumps(report))
        ((_, trial),) = read_files([tmp_path / "report.json"], {}).runs
        return trial

    return read


def with_offset(offset_ms, per_second, seconds):
    """The estimate of a receiver that takes the clocks' offset for the first change of delay."""
    estimate, found = 0, []
    for number in range(per_second * seconds):
        estimate += ((0.2 if number else offset_ms) - estimate) / 16
        if (number + 1) % per_second == 0:
            found.append((per_second, per_second, 0, estimate))
    return found


@pytest.mark.parametrize("offset_ms", [3, 5e4, 1e11])
@pytest.mark.parametrize(("per_second", "seconds"), [(20, 40), (150, 10), (2000, 1)])
def test_the_offset_of_the_clocks_is_no_jitter(imported, offset_ms, per_second, seconds):
    row = imported(server_report(with_offset(offset_ms, per_second, seconds), "3.6")).row
    assert row["jitter_rfc3550_ns"] == pytest.approx(200_000, rel=0.01)


def test_a_jitter_that_is_all_offset_is_null_and_a_newer_versions_early_jitter_counts(imported):
    assert imported(server_report(with_offset(5e7, 10, 5), "3.7")).row["jitter_rfc3550_ns"] is None
    seconds = [(50, 50, 0, 9), (50, 50, 0, 1)]
    assert imported(server_report(seconds, "3.8")).row["jitter_rfc3550_ns"] == 5e6


def test_duplicates_make_the_loss_unknown(imported):
    row = imported(server_report([(230, 200, 0, 1), (200, 200, 0, 1)])).row
    assert (row["status"], row["received"], row["lost"], row["loss_ratio"]) == ("degraded", 400, None, None)
    assert [warning["code"] for warning in row["warnings"]] == ["duplicates_hide_loss"]


def test_datagrams_that_come_an_interval_late_are_no_duplicates(imported):
    row = imported(server_report([(190, 200, 10, 1), (207, 200, -7, 1)])).row
    assert (row["status"], row["received"], row["lost"]) == ("ok", 397, 3)


def test_an_endless_test_ends_as_planned_when_it_is_interrupted(imported):
    report = server_report([(60, 80, 20, 1)] * 3, duration=0, error="the client has terminated")
    report["intervals"].append(report["intervals"][-1])
    report["end"]["sum_received"] = {"end": 3, "bytes": 220 * SIZE}  # with part of a fourth second
    trial = imported(report)
    row = trial.row
    assert (row["status"], row["received"], row["lost"], row["messages_per_s"]) == ("ok", 180, 60, 60)
    assert list(trial.series["messages"]) == [60] * 3


@pytest.mark.parametrize(("duration", "end"), [(10, {}), (0, {"end": {}})], ids=["timed", "broken"])
def test_a_test_that_ended_otherwise_has_failed_and_keeps_its_counts(imported, duration, end):
    row = imported(server_report([(60, 80, 20, 1)] * 3, duration=duration, error="no more") | end).row
    assert (row["status"], row["received"], row.get("goodput_bps")) == ("failed", 180, None)


@pytest.mark.parametrize(
    ("system", "reported", "status"),
    [("Linux b", 600_000, "ok"), ("Linux b", 425_984, "degraded"), ("FreeBSD b", 300_000, "ok")],
)
def test_linux_reports_twice_the_buffer_that_it_granted(imported, system, reported, status):
    start = {"system_info": system, "sock_bufsize": 300_000, "rcvbuf_actual": reported}
    assert imported(server_report([(80, 80, 0, 1)], start=start)).row["status"] == status


def test_one_datagram_in_a_second_is_not_a_rate_of_one_a_second(imported):
    assert imported(server_report([(1, 1, 0, 0)], target_bitrate=1000)).row["goodput_bps"] == 1000


@pytest.mark.parametrize(("whole_seconds", "sent"), [(3, None), (4, 240)])
def test_an_endless_stream_never_sent_less_than_arrived(tmp_path, whole_seconds, sent):
    test = {"duration": 0, "protocol": "TCP", "reverse": 1, "start": {"cookie": "c" * 36}}
    server = server_report([(60, 0, 0, 0)] * whole_seconds, error="the client has terminated", **test)
    client = server_report([(60, 0, 0, 0)] * 4, error="interrupt - the client has terminated", **test)
    client["start"]["connecting_to"] = client["start"].pop("accepted_connection")
    (tmp_path / "both.json").write_text(json.dumps([client, server]))
    ((_, trial),) = read_files([tmp_path / "both.json"], {}).runs
    assert (trial.row["status"], trial.row["sent"], trial.row["received"]) == ("ok", sent, 240)
