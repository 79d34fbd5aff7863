"""Numbers as tools print them. Each is read as what it means, or refused with the cause."""

import pytest

from socklab.drivers.client.output import Output, read_metrics
from socklab.settings.client import ClientSettings

USUAL, ANY = r"x: ([\d.]+)", r"x: (\S+)"


def read(stdout, stderr="", **declared):
    metrics = {f"x.{key}": value for key, value in ({"better": "higher"} | declared).items() if value}
    printed = ClientSettings(command="", metrics=metrics).printed
    columns, unread, _ = read_metrics(printed, Output(stdout, stderr), lambda text: text)
    (value,) = columns.values()
    assert (value is None) == bool(unread)
    return unread[0] if unread else value


@pytest.mark.parametrize(
    ("text", "regex", "unit", "value"),
    [
        ("x: 12.5\n", USUAL, "", 12.5),
        ("x: 12.\n", USUAL, "", 12),
        ("x: .5", USUAL, "", 0.5),
        ("x: 12.5", r"x: (\d+)", "", 12.5),
        ("1234 calls", r".*(\d+) calls", "", 1234),
        ("x: 1.2e+06", USUAL, "", 1.2e6),
        ("x: 12.3k   1.1k", USUAL, "", 12300),
        ("x: 4.5 M", USUAL, "/s", 4.5e6),
        ("x: 4.5 million calls", USUAL, "", 4.5e6),
        ("x: 2 Mops/s", USUAL, "", 2e6),
        ("x: 2.5 Mpps", USUAL, "/s", 2.5e6),
        ("x: 3k", USUAL, "/min", 50),
        ("x: 120 requests per minute", USUAL, "/s", 2),
        ("x: 7 ops/ms", USUAL, "/s", 7000),
        ("x: 1234.5 [#/sec] (mean)", USUAL, "/s", 1234.5),
        ("x: 12,345.6 req/s", ANY, "", 12345.6),
        ("x: 1,234,567, y: 2", r"x: ([\d,]+)", "", 1234567),
        ("x: 1'234", USUAL, "", 1234),
        ("x: 1\u202f234", USUAL, "", 1234),
        ("x: 12 345", r"x: (.*)", "", 12345),
        ("x: 100 200", r"x: \d+ (\d+)", "", 200),
        ("GET,100,200,3", r"GET,\d+,(\d+),", "", 200),
        ('"GET","90909.09","0.3"', r'"GET","([\d.]+)"', "", 90909.09),
        ("p99:123", r"p99:(\d+)", "", 123),
        ("p99 123 us", r"(\d+) us", "us", 123e3),
        ("x: 850", USUAL, "us", 850e3),
        ("x: 850.00us", USUAL, "ms", 850e3),
        ("x: 1.20ms", USUAL, "us", 1.2e6),
        ("x: 1.5µs", ANY, "ms", 1500),
        ("x: 1.5m", USUAL, "us", 90e9),
        ("x: 0.25 [ms] (mean)", USUAL, "s", 250e3),
        ("x: 123 ns/op", USUAL, "us", 123),
        ("x: 1.2 ms", r"x: ([\d.]+) *(us|ms)", "us", 1.2e6),
        ("lat (msec): avg=3", r"lat \((\w+)\): avg=([\d.]+)", "us", 3e6),
        ("real 1m2.5s", r"([\d.]+)s", "s", 62.5e9),
        ("x: 1m2.5s", USUAL, "s", 62.5e9),
        ("x: 12 min 3 max 20", USUAL, "us", 12e3),
        ("x: 12 loops", USUAL, "", 12),
        ("took 1.2 ms", r"took ([\d.]+) ms", "", 1.2),
        ("x: 3x", r"x: (\d+)x", "", 3),
        ("x: 99.5%", USUAL, "%", 99.5),
        ("x: 2MB", USUAL, "KiB", 2 << 20),
        ("x: 2MB/s", USUAL, "kB/s", 16e6),
        ("x: 9.4 Gbits/sec", USUAL, "Mbit/s", 9.4e9),
        ("x: \x1b[1;32m42\x1b[0m\r\n", r"x: (\d+)$", "", 42),
        ("x: 5\nx: 5.0\n", USUAL, "", 5),
    ],
)
def test_a_number_is_read_as_it_was_meant(text, regex, unit, value):
    assert read(text, regex=regex, unit=unit) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "regex", "unit", "cause"),
    [
        ("y: 1", USUAL, "", "matches nothing"),
        *((f"x: {word}", ANY, "", "not a finite number") for word in ("nan", "inf", "-nan", "N/A", "1e999")),
        ("x: ...", USUAL, "", "not a finite number"),
        ("x: error 500", r"x: (.*)", "", "not a number"),
        ("x: <1ms", r"([\d.]+)ms", "ms", "not a number"),
        ("x: -5", r"([\d.]+)", "", "negative"),
        ("x: 12,345.6", USUAL, "", "comma between digits"),
        ("12,345.6 req/s", r".*?([\d.]+) req/s", "", "comma between digits"),
        ("done, 12,345 req/s", r".*,\s*([\d.]+) req/s", "", "comma between digits"),
        ("x: 12,5", USUAL, "", "comma between digits"),
        *((f"x: {word}", ANY, "", "not one number") for word in ("12,5", "1.234,5", "0,123", "1.2.3", "3/4")),
        ("x: 12 345", USUAL, "", "one number or two"),
        ("12 345 req/s", r"(\d+) req/s", "", "one number or two"),
        ("x: 1:02.5", USUAL, "s", "one number or two"),
        ("x: 0x1F", USUAL, "", "unit that is not known"),
        ("x: 5 mbps", USUAL, "Mbit/s", "unit that is not known"),
        ("x: 1.2ms", USUAL, "", "is a time"),
        ("x: 1.2ms", r"x: ([\d.]+)[mu]s", "", "is a time"),
        ("x: 1m2s", USUAL, "", "a time in several parts"),
        ("x: 1.2ms", USUAL, "/s", "makes it a rate"),
        ("x: 12%", USUAL, "us", "is a percentage"),
        ("x: 1.2k", USUAL, "us", "makes it a time"),
        ("x: 2MB", USUAL, "", "is a size"),
        ("x: 2MB/s", USUAL, "B/s", "1,000 or of 1,024"),
        ("x: 1\nx: 2\n", USUAL, "", "different numbers, such as 1 and 2"),
        pytest.param("x: 1\n" * 10_001, USUAL, "", "more than 10,000 times", id="many"),
    ],
)
def test_what_could_be_misread_is_refused(text, regex, unit, cause):
    assert cause in read(text, regex=regex, unit=unit)


def test_one_of_several_matches_can_be_chosen():
    progress = "x: 1\rx: 2\rx: 3\n"
    assert [read(progress, regex=USUAL, match=which) for which in ("first", "last")] == [1, 3]
    assert "in stdout and in stderr" in read(progress, "x: 4", regex=USUAL, match="last")
    assert read("", "x: 4", regex=USUAL) == 4


def test_a_long_line_cannot_hold_up_the_run(monkeypatch):
    text = "." * 1_000_000 + "\nx: 5"
    assert read(text, regex=USUAL) == 5
    monkeypatch.setattr("socklab.drivers.client.output.SEARCH_S", 0.1)
    assert "begin it with fixed text" in read(text, regex=r"([\d.]+) req/s")


def test_a_default_stands_only_for_a_metric_that_is_left_out():
    assert read("", regex=ANY, unit="ms", default=2) == read('{"y": 1}', unit="ms", default=2) == 2e6
    assert "not a finite number" in read("x: nan", regex=ANY, default=2)
    assert "no JSON object" in read("", default=2)


@pytest.mark.parametrize(
    ("text", "path", "value"),
    [
        ('{"x": 1}\n{"x": 2}\nbye {now} {}', "", 2),
        ('result: {\n  "a": {"x": 1, "note": "} {\\""},\n  "x": 2\n} done', "", 2),
        ('{"a":\n{"x": 1},\n"x": 2}', "", 2),
        ('{"cut": "of\n{"x": 2}', "", 2),
        ('{"latency": {"p99": 1, "p99.9": 2}}', "latency.p99.9", 2),
        ('{"latency": {"p99": 1, "p99.9": 2}}', "latency.p99", 1),
        ('{"runs": [{"mean": 1}, {"mean": 2}]}', "runs[1].mean", 2),
        ('{"runs": [{"mean": 1}, {"mean": 2}]}', "runs.0.mean", 1),
        ('{"x": "12.3k"}', "", 12300),
        ('{"x": "1,200", "y": NaN}', "", 1200),
    ],
)
def test_the_last_json_object_is_read(text, path, value):
    assert read(text, '{"level": "info", "x": 9}', json=path) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x: 1", "no JSON object"),
        ('{"x": 1}\n{"y": 2}', "has no x"),
        ('{"x": 1}\n{"x": 2', "not valid"),
        ('{"warmup": {"x": 1}, "x": 2', "not valid"),
        ('{"x": 1}\n{"x": nan}', "not valid"),
        ('{"x": 1, "x": 2}', "more than once"),
        *((f'{{"x": {word}}}', "not a finite number") for word in ("NaN", "Infinity", "1e99999999", '"n/a"')),
        *((f'{{"x": {word}}}', "not a number") for word in ("null", "true", "[1]", '{"a": 1}')),
        ('{"x": -1}', "negative"),
        pytest.param('{"x":' * 100_000, "not valid", id="deep"),
        pytest.param('{"\n' * 100_000, "not valid", id="long"),
    ],
)
def test_json_without_a_number_is_refused(text, cause):
    assert cause in read(text)
