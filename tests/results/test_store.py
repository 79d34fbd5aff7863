"""A stored run reads back as written, whatever happened to its writer."""

import json
import os
import resource
import signal
from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import socklab
from socklab.errors import InputError, StoreError
from socklab.results.histogram import Histogram
from socklab.results.trial import Trial
from socklab.store import RunWriter, StoredRun, schema
from socklab.store.folder import run_folders
from socklab.store.stored import TABLES

WARNING = {"code": "capped", "cause": "The buffer was capped.", "remedy": "Raise the cap."}


def trial(case="a", repetition=0, delays=(1000, 2000, 3000), **row):
    delays = np.array(delays, dtype=np.int64)
    keys = {"case": case, "case_id": f"id-{case}", "repetition": repetition}
    return Trial(
        row=keys | {"status": "ok", "warnings": [WARNING], "sent": len(delays)} | row,
        roles=[{"role": "sender", "index": 0, "options": {"recv_buffer": {"requested": 9, "effective": 4}}}],
        threads=[{"role": "receiver", "index": 0, "thread": 0, "share": 1.0}],
        histograms={"rtt": Histogram.of(delays)},
        samples={"sequence": np.arange(len(delays)), "rtt_ns": delays},
        series={"time_ns": np.array([0, 10]), "rtt_mean_ns": np.array([1.5, np.nan])},
    )


def store(out, *trials, finish=True, name="demo"):
    writer = RunWriter.create(out, name, {})
    for one in trials:
        writer.add(one)
    writer.finish() if finish else writer.close()
    return writer.folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def disk_full_after(size):
    """The kernel writes a file up to this size and then refuses, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("finish", [True, False])
def test_everything_reads_back(tmp_path, finish):
    first = trial(threads="auto", cpus=[1, 2], rtt_p50_ns=np.int64(2000), rtt_mean_ns=float("nan"), new=None)
    run = StoredRun.open(store(tmp_path, first, trial(repetition=1, threads=4, cpus="auto"), finish=finish))
    assert run.manifest["state"] == ("finished" if finish else "running")
    assert [(r["trial"], r["threads"], r["cpus"]) for r in run.rows] == [(0, "auto", [1, 2]), (1, 4, "auto")]
    assert [run.rows[0][key] for key in ("rtt_p50_ns", "rtt_mean_ns", "new")] == [2000, None, None]
    assert list(run.frame().columns) == list(run.rows[0])
    assert run.frame()["warnings"].tolist() == [[WARNING]] * 2
    assert run.frame()["threads"].tolist() == ["auto", 4]
    assert run.roles["options"][1] == {"recv_buffer": {"requested": 9, "effective": 4}}
    assert run.threads[["case", "repetition", "share"]].to_numpy().tolist() == [["a", 0, 1], ["a", 1, 1]]
    assert run.histogram("a").counts.tolist() == [2, 2, 2]
    assert run.histogram("a").buckets.tolist() == Histogram.of([1000, 2000, 3000]).buckets.tolist()
    assert run.samples("id-a")["rtt_ns"].tolist() == [1000, 2000, 3000] * 2
    assert run.samples("a")["case"].tolist() == ["a"] * 6
    assert run.series("a")["rtt_mean_ns"].isna().tolist() == [False, True] * 2
    json.dumps(run.rows, allow_nan=False)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
NAMES = ["sent", "rtt_p50_ns", "verify", "reason", "warnings", "options", "receiver_threads", "unheard_of"]


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, values)), min_size=1, max_size=3))
def test_any_value_survives_in_any_column_without_changing_its_type(rows):
    table = schema.to_table(rows, always=NAMES)
    assert schema.to_rows(table) == rows
    assert table.select(NAMES[:-1]).schema.types == schema.to_table([], always=NAMES[:-1]).schema.types[:-1]


def test_failed_trials_stay_out_of_histograms_samples_and_series(tmp_path):
    run = StoredRun.open(store(tmp_path, trial(), trial(repetition=1, delays=[10**9], status="failed")))
    assert (run.histogram("a").max_ns, len(run.samples("a")), len(run.series("a"))) == (3000, 3, 2)
    assert len(run.frame()) == 2


def test_a_run_with_no_trials_is_whole(tmp_path):
    run = StoredRun.open(store(tmp_path))
    assert (run.rows, len(run.frame()), len(run.roles), len(run.samples()), len(run.series())) == (
        [],
        0,
        0,
        0,
        0,
    )


def test_duckdb_queries_unlike_runs_as_they_stand(tmp_path):
    store(tmp_path, trial(status="unsupported", reason=None, rtt_p50_ns=None, warnings=[], threads="auto"))
    store(tmp_path, trial(rtt_p50_ns=2000, reason="late", threads=2, goodput_bps=1.5, novel=True))
    query = f"""SELECT rtt_p50_ns, reason, threads, warnings[1].code, goodput_bps
        FROM '{tmp_path}/*/trials.parquet' ORDER BY run"""
    assert duckdb.sql(query).fetchall() == [(None, None, None, None, None), (2000, "late", 2, "capped", 1.5)]
    assert duckdb.sql(f"SELECT sum(rtt_ns) FROM '{tmp_path}/*/samples/*.parquet'").fetchall() == [(12000,)]


@pytest.mark.parametrize("finish", [True, False])
def test_chosen_columns_can_be_read_alone(tmp_path, finish):
    run = StoredRun.open(store(tmp_path, trial(threads="auto"), finish=finish))
    frame = run.frame("trials", ["sent", "absent", "threads"])
    assert frame.to_dict("records") == [{"sent": 3, "absent": None, "threads": "auto"}]
    keys = {"case": "a", "repetition": 0, "status": "ok"}
    assert StoredRun.open(run.folder).read_rows(["absent", "threads"]) == [
        keys | {"absent": None, "threads": "auto"}
    ]


def test_the_manifest_names_the_version_that_wrote_it(tmp_path):
    assert StoredRun.open(store(tmp_path)).manifest["socklab"] == socklab.__version__


def test_the_manifest_keys_of_another_version_survive_resuming(tmp_path):
    folder = store(tmp_path, trial(), finish=False)
    unknown = {"novel": {"deep": [1]}, "cases": [{"case": "a", "slices": 4}], "placement": {"proxies": ["p"]}}
    (folder / "manifest.json").write_text(json.dumps(StoredRun.open(folder).manifest | unknown))
    RunWriter.reopen(folder).finish()
    manifest = socklab.load(folder).manifest
    assert {key: manifest[key] for key in unknown} == unknown


def test_adding_a_trial_rewrites_nothing(tmp_path):
    writer = RunWriter.create(tmp_path, "demo", {})
    writer.add(trial())
    before = contents(writer.folder)
    writer.add(trial(repetition=1))
    writer.close()
    assert all(path.read_bytes().startswith(data) for path, data in before.items())


@pytest.mark.parametrize("tail", [b'{"row":{"tri', b'{"row":\0\0\0}\n'])
def test_a_torn_last_line_is_dropped_and_the_run_resumes(tmp_path, tail):
    folder = store(tmp_path, trial(), finish=False)
    with (folder / "journal.jsonl").open("ab") as journal:
        journal.write(tail)
    assert len(StoredRun.open(folder).rows) == 1
    writer = RunWriter.reopen(folder)
    writer.add(trial(repetition=1))
    writer.finish()
    assert StoredRun.open(folder).frame()["repetition"].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("step", range(1, 23))
def test_a_kill_at_any_step_of_writing_loses_no_finished_trial(tmp_path, step):
    folder = store(tmp_path, trial())
    acknowledged = tmp_path / "acknowledged"
    if (child := os.fork()) == 0:
        steps = iter(range(step - 1))
        os.fsync = lambda _: next(steps, None) is None and os.kill(os.getpid(), signal.SIGKILL)
        try:
            writer = RunWriter.reopen(folder)
            writer.add(trial(repetition=1))
            acknowledged.touch()
            writer.finish()
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]) == (step <= 21)  # every step there is was tried
    kept = len(StoredRun.open(folder).rows)
    assert kept == 2 if acknowledged.exists() else kept >= 1
    assert len(StoredRun.open(folder).roles) == kept
    writer = RunWriter.reopen(folder)
    for repetition in range(kept, 3):
        writer.add(trial(repetition=repetition))
    writer.finish()
    run = StoredRun.open(folder)
    assert run.frame()["repetition"].tolist() == run.roles["repetition"].tolist() == [0, 1, 2]
    assert (run.histogram("a").count, len(run.samples("a")), len(run.series("a"))) == (9, 9, 6)


def test_a_full_disk_is_a_clear_error_and_finished_trials_are_kept(tmp_path):
    writer = RunWriter.create(tmp_path, "demo", {})
    writer.add(trial(reason="x" * 5000))
    size = (writer.folder / "journal.jsonl").stat().st_size
    with disk_full_after(size + 50), pytest.raises(StoreError, match="--resume"):
        writer.add(trial(repetition=1))
    writer.add(trial(repetition=2))
    with disk_full_after(500), pytest.raises(StoreError, match="Cannot write"):
        writer.finish()
    assert StoredRun.open(writer.folder).frame()["repetition"].tolist() == [0, 2]
    RunWriter.reopen(writer.folder).finish()
    names = {path.name for path in writer.folder.iterdir()}
    assert names == {"manifest.json", "samples", *(f"{name}.parquet" for name in TABLES)}


def test_an_interrupt_does_not_take_back_a_trial_that_a_reader_could_see(tmp_path, monkeypatch):
    writer = RunWriter.create(tmp_path, "demo", {})

    def interrupt_once_visible(_):
        if StoredRun.open(writer.folder).rows:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", interrupt_once_visible)
        writer.add(trial())
    writer.add(trial(repetition=1))
    writer.finish()
    assert StoredRun.open(writer.folder).frame()["trial"].tolist() == [0, 1]


def test_a_run_has_one_writer_at_a_time(tmp_path):
    writer = RunWriter.create(tmp_path, "demo", {})
    with pytest.raises(StoreError, match="another socklab"):
        RunWriter.reopen(writer.folder)
    writer.finish("interrupted")
    assert StoredRun.open(writer.folder).manifest["state"] == "interrupted"


def flip_a_stored_value(path):
    chunk = pq.read_metadata(path).row_group(0).column(0)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset - 3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "harm", "message"),
    [
        ("manifest.json", lambda p: p.write_text("{"), "damaged: it is not JSON"),
        ("manifest.json", lambda p: p.write_text("[]"), "damaged: it has no format"),
        ("manifest.json", lambda p: p.write_text('{"format": 1}'), "damaged: its 'name'"),
        ("manifest.json", lambda p: p.write_text('{"format": 2}'), "format 2.*Upgrade socklab"),
        ("manifest.json", lambda p: p.write_text(p.read_text().replace("[]", "[3]")), "one of its cases"),
        ("manifest.json", lambda p: p.write_text(p.read_text().replace("{", '{"tags": 3,')), "its 'tags'"),
        ("manifest.json", lambda p: p.unlink(), "is not a run"),
        ("trials.parquet", lambda p: p.write_bytes(p.read_bytes()[:-20]), "trials.parquet is damaged"),
        ("trials.parquet", flip_a_stored_value, "trials.parquet is damaged"),
        ("trials.parquet", lambda p: p.unlink(), "damaged: it is missing"),
        ("journal.jsonl", lambda p: p.write_text("junk\njunk\n"), "line 1 is not a trial"),
    ],
)
def test_a_damaged_or_newer_run_is_explained_and_left_alone(tmp_path, name, harm, message):
    folder = store(tmp_path, trial())
    harm(folder / name)
    before = contents(folder)
    for attempt in (lambda: StoredRun.open(folder).rows, lambda: RunWriter.reopen(folder)):
        with pytest.raises(StoreError, match=message):
            attempt()
    assert contents(folder) == before


def test_a_wrong_folder_or_case_gets_the_right_one(tmp_path):
    folder = store(tmp_path, trial("wait=spin"))
    with pytest.raises(StoreError, match=f"folder of runs.*{folder.name}"):
        StoredRun.open(tmp_path)
    with pytest.raises(InputError, match="wait=spin"):
        StoredRun.open(folder).samples("spin")


@pytest.mark.parametrize("name", ["../x", "$(id)", "/", "a" * 400, "\udcff"], ids=range(5))
def test_any_name_gives_a_plain_new_folder_inside_the_output_folder(tmp_path, name):
    folders = [store(tmp_path, name=name) for _ in range(2)]
    assert run_folders(tmp_path) == folders
    assert all(folder.name.replace("-", "").replace(".", "").isalnum() for folder in folders)
