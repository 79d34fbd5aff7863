"""From perf's text to stacks and intruders, on evidence whose right answer is known."""

import pytest

import socklab
from socklab.figures.intruders import intrusions
from socklab.figures.measured_spans import Span, Spans
from socklab.hosts.perf_script import read_ticks
from socklab.hosts.profiler import gist
from socklab.measurement.recording import Process, Stack, Tick
from socklab.slices import policy

MS = 1_000_000
TEXT = """\
sh     0/0     [000]     0.000000000: PERF_RECORD_FORK(20:20):(10:10)
sh    20/20    [000]     5.000000000: PERF_RECORD_FORK(30:30):(20:20)
a b    30/30    [000]     5.100000000: PERF_RECORD_COMM exec: a b:30/30
worker 1    30/31    [001]     5.200000000:    1003009
\tffffffff81000000 tcp_sendmsg ([kernel.kallsyms])
\t           f8350 [unknown] (/usr/lib/libc.so.6)
\t            1234 f<a; b (c)>.isra.0 (/tmp/x (y)/server)
\t            1240 main (/tmp/x (y)/server)

init     1/1     [000]     6.000000000: PERF_RECORD_FORK(30:30):(1:1)
init    30/30    [000]     6.200000000:    1003009
\t            1234 [unknown] (/bin/other (deleted))
\tffffffffffffffff [unknown] ([unknown])

"""


def test_a_sample_has_its_frames_from_the_root_and_the_process_that_then_had_its_pid():
    first, second = read_ticks(TEXT.splitlines(), clock_offset_ns=7)
    assert first[:3] == (5_200_000_007, 1003009, 1)
    assert first.stack == Stack(("main", "f<a: b (c)>", "[libc.so.6]", "tcp_sendmsg_[k]"), None, False)
    assert (first.process.name, first.process.descends_from(10)) == ("a b", True)
    assert second.stack == Stack(("[other]",), "[other]", True)
    assert not second.process.descends_from(10)


@pytest.mark.parametrize(
    ("parent", "inode", "replaced"), [(11, 8, "/tmp/server"), (11, 7, None), (1, 8, None)], ids=str
)
def test_a_file_is_replaced_if_another_agents_program_maps_another_at_its_path(parent, inode, replaced):
    head = "sh {0}/{0} [000] 5.000000000: "
    fork = head + "PERF_RECORD_FORK({0}:{0}):({1}:{1})"
    mapping = head + "PERF_RECORD_MMAP2 {0}/{0}: [0x5000(0x1000) @ 0x1000 fe:00 {1} 99]: r-xp /tmp/server"
    lines = [fork.format(20, 10), mapping.format(20, 7), fork.format(21, 20)]
    lines += [head.format(21) + "1003009", "\t1240 main (/tmp/server)", ""]
    lines += [fork.format(30, parent), mapping.format(30, inode)]
    (tick,) = read_ticks(lines, agents={10, 11})
    assert tick.process.replaced_file == replaced


def test_a_kernel_that_hides_its_symbols_is_still_the_kernel():
    lines = ["sh 1/1 [000] 5.000000000: 1003009", *["\tffffffff823f21ec [unknown] ([unknown])"] * 2]
    (tick,) = read_ticks([*lines, "\t1240 main (/tmp/server)", ""])
    assert tick.stack == Stack(("main", "[kernel]_[k]"), "[kernel]_[k]", False)


def test_a_warning_of_perf_is_not_taken_for_the_reason_of_its_failure():
    warning = "WARNING: Kernel address maps are restricted. Check /proc/kallsyms permission or run as root."
    assert gist(f"{warning} No space left. Free some.") == "No space left"


def ticks(name, cpu, times_ms):
    return [Tick(at * MS, MS, cpu, Process(1, name), 1, Stack((), None, False)) for at in times_ms]


@pytest.mark.parametrize("pinned", [{1}, set()])
def test_an_intruder_counts_on_the_roles_cpu_and_in_its_slices(pinned):
    own = ticks("receiver", 1, [99, 121])
    others = [*ticks("hog", 1, range(100, 120)), *ticks("elsewhere", 0, range(100, 120))]
    slices = Spans([Span(90 * MS, 105 * MS, 90 * MS), Span(115 * MS, 130 * MS, 100 * MS)])
    assert [tuple(row.values()) for row in intrusions(own, others, pinned, slices)] == [
        ("hog", 9.5 * MS, 5.5 * MS, 99.5 * MS),
        ("hog", 15 * MS, 4.5 * MS, 99.5 * MS),
    ]


def test_profiled_cases_take_turns_but_not_with_those_that_would_bear_their_cost():
    plain, profiled = socklab.Scenario(sweep={"profile": [False, True]}).cases()
    assert policy.can_take_turns(profiled, 1) and policy.need_same_hosts(profiled, profiled)
    assert not policy.need_same_hosts(profiled, plain)
