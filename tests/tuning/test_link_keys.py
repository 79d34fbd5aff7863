"""The keys of [link], and the files of its traces."""

from array import array

import numpy as np
import pytest

import socklab
from socklab.errors import InputError
from socklab.figures.link import queue_series
from socklab.scenario.loading import load_scenario
from socklab.settings.traces import MOST_BYTES, read_trace

RATE = {"rate": "10 Mbit/s"}
TABLE = "time (s),rate (Mbit/s)\n0,10\n0.5,2.5\n1.5,0\n2,1200\n"
POINTS = [0, 0, 0.5e9, 5e6, 1.5e9, 7.5e6, 2e9, 7.5e6, 2.5e9, 607.5e6]


def case_of(**link):
    return socklab.Scenario(link=link).cases()[0]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="trace.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        TABLE.replace(",", " "),
        TABLE.replace(",", ";").replace(".", ","),
        f"Drive to the coast\n\n{TABLE},\n# the end\n",
        f"# {TABLE}",
        TABLE.replace("time (s)", "Timestamp"),
        "My 5G drive, by car\n" + TABLE,
        '"Mbps","timeMs"\n"10","0"\n"2,5","500"\n"0","1500"\n"1200","2000"',
        "cell,time_ms,rate_kbit_s,note\na,7000,10000,\na,7500,2500,x\nb,8500,0,\nb,9000,1.2e6,\n",
        "0s 10 Mbit/s\n500 ms 2.5Mbps\n1.5 0 bit/s\n2s 1.2 Gbit/s\n",
    ],
)
def test_a_trace_is_the_same_however_it_was_saved(text, saved):
    trace = read_trace(saved(text))
    assert (list(array("d", trace.points)), trace.first_bps, trace.mean_bps) == (POINTS, 10e6, 243e6)


def test_each_line_of_a_mahimahi_trace_carries_one_full_packet(saved):
    points = array("d", read_trace(saved("0\n1\n1\n4\r\n")).points)
    assert list(points) == [0, 0, 1e6, 2 * 12112, 3e6, 2 * 12112, 4e6, 4 * 12112]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no numbers"),
        ("0,10\n1,20\n", "line 1.*unit is missing"),
        ("s,Mbps\n0,10\n0,5,2,5\n", "line 3.*semicolons"),
        ("s;Mbps\n0;1,200\n1;5\n", "line 2.*grouped digits"),
        ("s;Mbps\n0;1.200\n0,5;5\n", "line 2.*grouped digits"),
        ("s,Mbps\n0,10\n1,n/a\n", "line 3.*in the place of a number"),
        ("s,Mbps\n#DIV/0!,10\n1,5\n", "line 2.*in the place of a number"),
        ("timestamp,kbps\n1700000000000,1\n1700000001000,2\n", "too large for seconds"),
        ("duration (s),Mbps\n1,10\n2,5\n", "the time at which it starts"),
        ("time (frames),Mbps\n0,10\n2,5\n", "no known unit of time"),
        ("time (100 ms),Mbps\n0,10\n2,5\n", "has a factor"),
        ("time,rate_100kbps\n0,10\n2,5\n", "has a factor"),
        ("s,Mbps\n0,-1\n", "line 2.*0 or more"),
        ("s,Mbps\n0,1e999\n", "too large"),
        ("s,Mbps\n1,10\n1,20\n", "line 3.*not later"),
        ("s,Mbps\n0,0\n1,0\n", "mean rate of 0"),
        ("s,Mbps\n0,1\n1000000,1\n", "7 days"),
        ("time,up_mbps,down_mbps\n0,1,2\n", "keep one of times and one of rates"),
        ("Mbps\n10\n20\n", "columns"),
        ("5\n3\n", "line 2.*no Mahimahi trace"),
        ("0\n", "lasts no time"),
        (b"\x1f\x8b\x08\x00\x00\x00", "is not text"),
    ],
)
def test_a_trace_that_could_be_misread_is_refused_with_the_cause(text, cause, saved):
    with pytest.raises(InputError, match=f"link.trace: .*{cause}"):
        case_of(trace=saved(text))


def test_a_trace_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    for name, cause in {"large": "limit of 16 MiB", "": "is not a file", "absent": "cannot read"}.items():
        with pytest.raises(InputError, match=cause):
            case_of(trace=tmp_path / name)


def test_the_id_follows_what_a_trace_holds_and_not_its_name(saved):
    texts = {"a": TABLE, "b": TABLE.replace(",", ";"), "c": TABLE.replace("10", "11")}
    for key in ("trace", "reverse.trace"):
        a, b, c = (case_of(**{key: saved(text, name)}).id for name, text in texts.items())
        assert a == b != c


def test_a_trace_lies_beside_its_scenario_and_a_rate_that_is_set_takes_its_place(saved):
    saved(TABLE)
    scenario = saved('[link]\ntrace = "trace.csv"', "s.toml")
    assert load_scenario(scenario).cases()[0].link.mean_bps == 243e6
    assert load_scenario(scenario, {"link.rate": "1 Mbit/s"}).cases()[0].link.mean_bps == 1e6


def test_the_way_back_is_as_the_way_out_but_for_its_own_keys(saved):
    out, back = case_of(trace=saved(TABLE), loss="1%", queue=25000, aqm="codel", reverse=RATE).link.ways
    assert (out.mean_bps, back.mean_bps, back.loss, back.aqm, back.queue_ns) == (
        243e6,
        1e7,
        0.01,
        "codel",
        2e7,
    )
    plain, same, clean = (
        case_of(loss="1%", **own) for own in ({}, {"reverse.loss": 0.01}, {"reverse.loss": 0})
    )
    assert plain.id == same.id != clean.id
    assert [case.columns()["link_reverse_loss"] for case in (plain, clean)] == [None, 0]


@pytest.mark.parametrize(
    ("link", "cause"),
    [
        ({"aqm": "codel"}, "with `rate` or `trace`"),
        ({"ecn": True} | RATE, "codel or fq_codel"),
        ({"loss_burst": 3}, "with `loss`"),
        ({"loss": "80%", "loss_burst": 2}, "at most 66.7%"),
        ({"loss": "1%", "loss_burst": 0.5}, "1 to 10,000"),
        ({"reorder": "60%"}, "0% to 50%"),
        ({"reverse.rtt": "1ms"}, "link.reverse.rtt"),
        ({"reverse.jitter": "1ms"}, "link.reverse.jitter: is more than half"),
        ({"reverse.queue": "1ms"}, "link.reverse.queue: acts only with a rate"),
        ({"trace": "a.csv"} | RATE, "keep one"),
    ],
    ids=str,
)
def test_keys_that_cannot_act_together_are_refused(link, cause):
    with pytest.raises(InputError, match=cause):
        case_of(**link)


def test_the_queue_is_averaged_over_the_intervals_of_the_trial():
    report = {"queue": [(100, 0, 0, 0), (110, 5000, 12, 4), (120, 9000, 12, 4), (130, 9000, 12, 4)]}
    series = queue_series(report, np.array([100, 105, 110, 120, 140]))
    np.testing.assert_array_equal(series["queue_bytes"], [500, 500, 400, 0])
    np.testing.assert_array_equal(series["queue_delay_ns"], [3, 3, np.nan, 0])
