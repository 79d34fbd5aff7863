"""`socklab import`.

The files in iperf3/ were recorded on loopback with the version that each is named for. Every test lasts 1 s.
TCP is paced to 80 Mbit/s a stream. UDP sends 1,000 datagrams of 1,000 B a second, and a firewall drops
every tenth.
"""

import errno
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import socklab
from socklab.cli import cli
from socklab.drivers.iperf3.result_files import MAX_FILE_BYTES, read_files
from socklab.store.writer import RunWriter

RECORDED = Path(__file__).parent / "iperf3"


def text(name):
    return (RECORDED / f"{name}.json").read_text()


def document(name):
    return json.loads(text(name))


def trial_of(*names):
    ((_, trial),) = read_files([RECORDED / f"{name}.json" for name in names], {}).runs
    return trial


def command(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def imports(tmp_path, out):
    """Imports files with these contents. Returns the exit status and the JSON that was printed."""

    def run(*contents, options=()):
        files = [tmp_path / f"{number}.json" for number in range(len(contents))]
        for file, content in zip(files, contents, strict=True):
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        done = command("import", *files, "--out", out, "--json", *options)
        return done.exit_code, json.loads(done.stdout)

    return run


def later(name, hours):
    found = document(name)
    found["start"]["timestamp"]["timesecs"] += 3600 * hours
    found["start"]["cookie"] += str(hours)
    return found


@pytest.mark.parametrize("name", ["3.1.3-tcp", "3.12-tcp", "3.12-tcp-server", "3.12-reverse"])
def test_the_goodput_of_a_stream_is_what_the_receiver_got(name):
    trial, arrived = trial_of(name), document(name)["end"]["sum_received"]
    row = trial.row
    assert (row["status"], row["workload"], row["bytes_received"]) == ("ok", "stream", arrived["bytes"])
    assert row["goodput_bps"] == pytest.approx(arrived["bits_per_second"])
    assert row[f"{row['direction']}_goodput_bps"] == row["goodput_bps"]
    assert row["goodput_bps"] == pytest.approx(row["bytes_received"] * 8e9 / row["elapsed_ns"])
    assert row.get("lost") is None


def test_omitted_seconds_are_the_warm_up_and_are_not_in_the_series():
    trial = trial_of("3.12-reverse")
    assert (trial.row["warmup_ns"], trial.row["flows"], trial.row["fairness"]) == (10**9, 2, 1)
    assert trial.series["bytes"].sum() == trial.row["bytes_received"] == 19922944
    assert trial.series["time_ns"][0] == 0
    assert trial.series["interval_ns"].sum() == pytest.approx(1e9, rel=0.01)


def test_an_interval_whose_length_includes_omitted_time_does_not_halve_the_rate(imports):
    found = document("3.12-reverse")
    for stream in found["intervals"][2]["streams"]:
        stream |= {"start": 0.5, "seconds": 1.0}
    series = socklab.load(imports(found)[1]["runs"][0]).series()
    assert list(8e9 * series["bytes"] / series["interval_ns"]) == pytest.approx([160e6] * 2, rel=0.02)


def test_the_zeros_of_a_server_are_unknown_and_not_zero():
    receiving, sending = trial_of("3.12-tcp-server").row, trial_of("3.12-reverse-server").row
    assert (receiving["bytes_sent"], receiving["retransmits"]) == (None, None)
    assert (sending["goodput_bps"], sending["bytes_received"], sending["bytes_sent"]) == (
        None,
        None,
        19922944,
    )
    assert [warning["code"] for warning in sending["warnings"]] == ["one_side_only"]
    both = trial_of("3.12-bidir-server").row
    assert (both["goodput_bps"], both["reverse_goodput_bps"]) == (None, None)
    assert both["forward_goodput_bps"] == pytest.approx(80e6, rel=0.02)


def test_both_directions_are_read_although_their_sums_have_the_same_keys():
    rates = re.findall(r'"sum_received":[^}]*"bits_per_second":\s*([\d.]+)', text("3.9-bidir"))
    row = trial_of("3.9-bidir").row
    assert [row["forward_goodput_bps"], row["reverse_goodput_bps"]] == pytest.approx(list(map(float, rates)))
    assert row["goodput_bps"] == pytest.approx(sum(map(float, rates)))
    datagrams = trial_of("3.9-udp-bidir").row
    assert (datagrams["direction"], datagrams["received"], datagrams["lost"]) == ("both", 1840, 204)


@pytest.mark.parametrize(
    ("name", "received", "lost"),
    [
        ("3.1.3-udp", 812, 90),
        ("3.1.3-udp-reverse", 901, 100),
        ("3.1.3-udp-omit", None, None),
        ("3.9-udp", 900, 100),
        ("3.9-udp-server", 900, 100),
        ("3.12-udp", 900, 100),
        ("3.12-udp-omit", 900, None),  # iperf3 says 200, with those of the omitted second
        ("3.12-udp-omit-server", 900, 100),
        ("3.12-udp-both-sides", 900, 100),
        ("3.21-udp-omit", 900, 100),
    ],
)
def test_datagrams_that_were_dropped_are_not_goodput(name, received, lost):
    row = trial_of(name).row
    assert (row["status"], row["workload"], row["received"], row["lost"]) == ("ok", "flood", received, lost)
    assert row["goodput_bps"] == (received and pytest.approx(received * 8000, rel=0.05))
    assert row["loss_ratio"] == (lost and pytest.approx(0.1, abs=0.001))


def test_units_are_ours():
    row, end = trial_of("3.12-udp").row, document("3.12-udp")["end"]
    assert row["rate"] == 1000
    assert row["jitter_rfc3550_ns"] == pytest.approx(end["sum"]["jitter_ms"] * 1e6)
    assert row["sender_cpu_ns"] == pytest.approx(end["cpu_utilization_percent"]["host_total"] * 1e7, rel=0.01)
    first = document("3.12-tcp")["intervals"][0]["streams"][0]
    series = trial_of("3.12-tcp").series
    assert (series["srtt_ns"][0], series["cwnd_bytes"][0]) == (first["rtt"] * 1000, first["snd_cwnd"])


def test_an_old_client_whose_datagrams_all_vanished_has_no_goodput(imports):
    found = document("3.9-udp")
    found["end"]["streams"][0]["udp"] |= {"lost_packets": 0, "jitter_ms": 0}
    status, printed = imports(found)
    assert (status, printed["trials"][0]["status"], printed["trials"][0]["goodput_bps"]) == (
        1,
        "failed",
        None,
    )


def test_an_outage_at_the_end_that_iperf3_does_not_count_is_noticed(imports):
    found = document("3.21-udp-omit")
    found["end"]["sum_received"] |= {"bytes": 500_000, "packets": 500}
    found["end"]["streams"][0]["udp"]["lost_packets"] = 0
    (row,) = imports(found)[1]["trials"]
    assert row["status"] == "degraded" and "500 of 1,000 datagrams neither arrived" in row["reason"]
    assert (row["sent"], row["received"], row["lost"], row["loss_ratio"]) == (1000, 500, 500, 0.5)


@pytest.mark.parametrize("gaps", [80, 130])
def test_the_counts_add_up_where_the_two_ends_omit_different_spans(imports, gaps):
    server = document("3.12-udp-omit-server")
    server["end"]["streams"][0]["udp"]["lost_packets"] = gaps
    (row,) = imports(server, document("3.12-udp-omit"))[1]["trials"]
    assert (row["status"], row["sent"], row["received"], row["lost"]) == ("ok", 900 + gaps, 900, gaps)
    assert (row["bytes_sent"], row["loss_ratio"]) == (1000 * row["sent"], pytest.approx(gaps / row["sent"]))
    assert row["offered_per_s"] == pytest.approx(1000, rel=0.01)


def test_without_the_loss_a_count_over_another_span_is_not_set_beside_what_arrived():
    row = trial_of("3.12-udp-omit").row
    assert (row["sent"], row["received"], row["lost"]) == (None, 900, None)
    assert row["offered_per_s"] > 0 and row["sender_cpu_per_byte_ns"] > 0


def test_the_datagrams_that_were_sent_are_not_plotted_as_goodput(imports):
    run = socklab.load(imports(text("3.12-udp"))[1]["runs"][0])
    assert run.series()["bytes"].isna().all() and run.series()["bytes_sent"].sum() == 1_000_000
    figure = run.plot("throughput-over-time")
    assert "sent, not received" in " ".join(
        each.get_text() for each in figure.findobj(lambda a: hasattr(a, "get_text"))
    )


def test_the_first_versions_do_not_record_the_direction(imports):
    forward, reverse = document("3.1.3-udp"), document("3.1.3-udp-reverse")
    for each in (forward, reverse):
        del each["start"]["test_start"]["reverse"]
    assert [row["direction"] for row in imports(forward, reverse)[1]["trials"]] == ["forward", "reverse"]


def test_both_sides_of_one_test_are_one_run():
    trial = trial_of("3.12-udp-omit-server", "3.12-udp-omit")
    assert (trial.row["sent"], trial.row["lost"], trial.row["warnings"]) == (1000, 100, [])
    assert trial.row["receiver_cpu_ns"] > 0 and trial.series["bytes"].sum() == 900_000


def test_the_servers_own_time_replaces_that_of_an_old_client():
    arrived = document("3.1.3-tcp-server")["end"]["sum_received"]["bits_per_second"]
    assert trial_of("3.1.3-tcp", "3.1.3-tcp-server").row["goodput_bps"] == pytest.approx(arrived)
    assert "raises goodput" in trial_of("3.1.3-tcp").row["warnings"][0]["cause"]


@pytest.mark.parametrize("name", ["3.21-stream", "3.21-full"])
def test_streamed_lines_are_one_test(name):
    end = next(json.loads(line) for line in text(name).splitlines() if '"event":"end"' in line)
    trial = trial_of(name)
    assert trial.row["goodput_bps"] == pytest.approx(end["data"]["sum_received"]["bits_per_second"])
    assert len(trial.series["bytes"]) == 2


SAVED = {
    "bom": lambda t: t.encode("utf-8-sig"),
    "powershell": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "chatter": lambda t: f"$ iperf3 -J ${{HOST}}\nwarning: [  5] block size > MSS\n{t}iperf Done.\n",
    "under-a-key": lambda t: (
        f'[{{"note": "new", "start": {{"day": 1}}, "runs": {{"a": [{t}]}}}}, {{"n": 2}}]'
    ),
    "as-a-string": lambda t: json.dumps({"rc": 0, "event": "done", "data": 1, "stdout": f"warning\n{t}"}),
    "nan": lambda t: re.sub(r'("lost_percent":\t)[\d.]+', r"\1-nan", t),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_it_is_really_saved_gives_the_same_row(imports, form):
    saved = SAVED[form](text("3.12-udp"))
    assert saved != text("3.12-udp")
    assert imports(saved) == imports(text("3.12-udp"))


@pytest.mark.parametrize("join", ["\n".join, lambda parts: f"[{','.join(parts)}]"], ids=["log", "array"])
def test_several_results_become_runs_with_their_own_times(imports, join):
    parts = [later("3.12-tcp", 1), later("3.12-tcp", 0), later("3.12-reverse", 2)]
    status, printed = imports(join([json.dumps(each) for each in parts]), options=["--tag", "site=a b"])
    first, second, other = printed["trials"]
    assert status == 0 and first["started"] < second["started"]
    assert first["case_id"] == second["case_id"] != other["case_id"] and first["case"] != other["case"]
    manifest = socklab.load(printed["runs"][0]).manifest
    assert (
        manifest["tags"] == {"site": "a b"} and manifest["started"] < manifest["finished"] < second["started"]
    )
    assert parts[1]["start"]["timestamp"]["time"][17:25] == manifest["started"][11:19]


def test_a_result_is_stored_once_and_another_of_the_same_second_beside_it(imports, out):
    first = imports(text("3.12-tcp"))[1]["runs"]
    assert imports(text("3.12-tcp"))[1]["runs"] == first
    (row,) = imports(later("3.12-tcp", 0))[1]["trials"]
    assert sorted(path.name for path in out.iterdir()) == [Path(first[0]).name, row["run"]]


def test_imported_runs_can_be_shown_plotted_compared_reported_and_followed(imports, out, tmp_path):
    runs = imports(*(later("3.12-tcp", hours) for hours in range(3)))[1]["runs"]
    assert "80.7" in command("show", runs[0]).stdout
    assert command("plot", runs[0], "-o", tmp_path / "plot.png").exit_code == 0
    (change,) = socklab.compare(runs[0], runs[1]).changes
    assert (change.metric, change.ratio) == ("goodput", 1)
    assert command("report", out, "-o", tmp_path / "page.html").exit_code == 0
    assert "80.7" in (tmp_path / "page.html").read_text()
    history = socklab.history(out)
    assert len(history) == 3 and history["case_id"].nunique() == 1


def test_an_imported_run_is_not_resumed(imports):
    (folder,) = imports(text("3.12-tcp"))[1]["runs"]
    before = socklab.load(folder).manifest
    done = command("run", "--resume", folder)
    assert done.exit_code == 2 and "cannot be resumed" in done.stderr
    assert socklab.load(folder).manifest == before


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (text("3.12-interrupted"), "the client has terminated"),
        ("".join(text("3.21-stream").splitlines(keepends=True)[:2]), "ends before its summary"),
    ],
    ids=["error", "killed"],
)
def test_a_test_that_broke_off_is_a_failed_trial(imports, content, reason):
    status, printed = imports(content)
    (row,) = printed["trials"]
    assert (status, row["status"], row["goodput_bps"]) == (1, "failed", None) and reason in row["reason"]
    assert row["bytes_sent"] > 0
    assert reason in command("show", printed["runs"][0]).stdout


def test_a_test_that_never_began_is_reported_and_the_others_of_its_log_are_stored(imports):
    status, printed = imports(text("3.12-refused") + text("3.12-tcp"))
    assert (status, [row["status"] for row in printed["trials"]]) == (1, ["ok"])
    assert "Connection refused" in printed["skipped"][0]


def test_a_file_whose_only_test_never_began_does_not_keep_the_others_out(imports, out):
    status, printed = imports(text("3.12-refused"))
    assert (status, printed["runs"], len(printed["skipped"]), out.exists()) == (1, [], 1, False)
    status, printed = imports(text("3.12-tcp"), text("3.12-refused"), text("3.12-udp"))
    assert (status, len(printed["runs"]), len(printed["skipped"])) == (1, 2, 1)


REFUSED = {
    "cut short": text("3.12-udp") + text("3.12-tcp")[:900],
    "start is missing": "".join(text("3.21-stream").splitlines(keepends=True)[1:]),
    "run iperf3 with -J": "[  5]   0.00-1.00   sec  1.10 GBytes  9.42 Gbits/sec",
    "has no JSON result": '{"name": "other"}',
    "lacks its 'start'": '{"intervals": [], "end": {}}',
    "in a string": json.dumps({"stdout": text("3.12-tcp")[:900]}),
    "deeper nesting": '{"a":' * 100_000,
    "only TCP and UDP": text("3.12-tcp").replace('"TCP"', '"SCTP"'),
    "not a count": text("3.12-tcp").replace("10092544", '"many"'),
    "structure": json.dumps(document("3.12-tcp") | {"intervals": [1]}),
    "neither UTF-8 nor UTF-16": b'{"title": "\xe9"}',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_and_nothing_is_stored(imports, out, cause):
    status, printed = imports(text("3.12-tcp"), REFUSED[cause])
    assert status == 2 and "1.json" in printed["error"] and cause in printed["error"]
    assert not out.exists()


def test_a_huge_file_is_refused(tmp_path, out):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    done = command("import", tmp_path / "huge.json", "--out", out)
    assert done.exit_code == 2 and "larger than the limit" in done.stderr


def test_a_full_disk_leaves_nothing_half_stored(imports, out, monkeypatch):
    append = RunWriter._append

    def full_at_the_flood(writer, line):
        if b'"flood"' in line:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(writer, line)

    monkeypatch.setattr(RunWriter, "_append", full_at_the_flood)
    status, printed = imports(text("3.12-tcp"), text("3.12-udp"))
    assert status == 1 and "is full" in printed["error"] and list(out.iterdir()) == []
