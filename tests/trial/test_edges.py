"""A run has a row for each edge of each trial, also if it was stored before there were any."""

from pathlib import Path

import pytest

import socklab
from lab import servers
from socklab.results.edges import derived_edges
from socklab.trial import Placement

FORMAT_1 = sorted(path.parent for path in Path(__file__).parents[1].glob("results/format-1/**/manifest.json"))
SHAPES = {
    "senders": ({}, 3, 1, ["main"] * 3),
    "multicast": ({"workload": "flood", "multicast": True, "rate": 2000, "drain": "30s"}, 1, 2, ["main"] * 2),
    "backend": ({"workload": "tiered", "backend": {"calls": 2}}, 1, 1, ["main", "backend"]),
    "background": ({"background": {"workload": "flood", "rate": 2000}}, 1, 1, ["main", "background"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_edge_has_its_own_counts_and_the_roles_would_give_the_same(shape, trial, local):
    settings, senders, receivers, labels = SHAPES[shape]
    done = trial(on=Placement([local] * senders, [local] * receivers), count=50, **settings)
    assert [edge["label"] for edge in done.edges] == labels
    for edge in done.edges:
        assert (edge["sender_host"], edge["receiver_host"]) == ("local", "local")
        label = edge["label"]
        assert edge["received"] == (50 if label == "main" else done.row[f"{label}_received"])
    main = [edge["messages_per_s"] for edge in done.edges if edge["label"] == "main"]
    assert sum(main) == pytest.approx(done.row["messages_per_s"])
    series = [edge.pop("series_bytes", None) and edge.pop("series_interval_ns") for edge in done.edges]
    assert all(series) if shape == "senders" else not any(series)
    assert derived_edges(done.row, done.roles) == done.edges


@pytest.mark.parametrize("workload", ["flood", "paced"])
def test_each_receiver_of_a_multicast_is_offered_all_that_its_sender_offers(workload, trial, local):
    on = Placement([local] * 2, [local] * 2)
    done = trial(on=on, workload=workload, transport="udp", multicast=True, rate=2000, count=50)
    assert [(edge["scheduled"], edge["unsent"]) for edge in done.edges] == [(50, 0)] * 4
    offered = [edge["offered_per_s"] for edge in done.edges]
    assert offered == pytest.approx([done.row["offered_per_s"] / 2] * 4)


def test_a_run_stores_the_edges_on_both_sides_of_a_proxy(tmp_path):
    proxy = {"command": servers.socat_proxy()}
    run = socklab.run(count=20, warmup=0, repetitions=2, proxy=proxy, allow=["commands"], out=tmp_path)
    edges = socklab.load(run.folder).edges
    assert edges[["trial", "label"]].values.tolist() == [[0, "main"], [0, "proxy"], [1, "main"], [1, "proxy"]]
    assert edges["received"].fillna(0).tolist() == [20, 0, 20, 0] and set(edges["case"]) == {"pingpong"}
    (run.folder / "edges.parquet").unlink()
    assert socklab.load(run.folder).edges.equals(edges)


@pytest.mark.parametrize("folder", FORMAT_1, ids=lambda folder: folder.name)
def test_an_older_run_has_edges_that_add_up_to_its_trials(folder):
    run = socklab.load(folder)
    received = run.edges.query("label == 'main'").groupby("trial")["received"].sum()
    assert received.tolist() == run.trials["received"].fillna(0).tolist()


def test_each_sender_of_a_stream_has_a_series_of_its_own_bytes(trial, local):
    done = trial(on=Placement([local] * 2, [local]), workload="stream", count=2000, warmup=0)
    for edge in done.edges:
        assert min(edge["series_bytes"]) >= 0
        assert sum(edge["series_bytes"]) <= edge["bytes_received"]
    assert any(sum(edge["series_bytes"]) for edge in done.edges)
