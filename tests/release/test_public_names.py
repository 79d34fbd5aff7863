"""What the manual shows, and so what users' scripts depend on. None of it may change or go.

Nothing else is pinned, so code is never kept for the sake of a name that the manual does not show.
"""

import inspect
import re
from pathlib import Path

import click
import pytest

import socklab
from socklab.cli import cli

ROOT = Path(__file__).resolve().parents[2]

#: Each name of the package, with its arguments or its members.
PYTHON = {
    "BudgetError": "",
    "Error": "",
    "InputError": "",
    "Scenario": "",
    "bisect": "metric effect hosts sender receiver backend proxy out tags resume progress allow",
    "change_points": "metrics",
    "compare": "by metrics effect history",
    "history": "",
    "load": "",
    "plot_trend": "",
    "run": "hosts sender receiver backend proxy out tags resume progress allow",
}
RUN = {
    **dict.fromkeys(
        ["cases", "edges", "folder", "manifest", "name", "roles", "summary", "threads", "trials"], ""
    ),
    "explain": "against",
    "histogram": "case delay",
    "plot": "kind ax metric x cases",
    "profile": "case",
    "require": "case",
    "requests": "",
    "samples": "case",
    "series": "case",
}
COMPARISON = "differences failures groups markdown only_new only_old regressed relative table"
KEYS = """
    arrivals baseline batch budget busy_poll case congestion cork count cpus depth description direction drain
    duration engine exclude family fast_path flows gro gso link_speed max_samples multicast multishot name
    nodelay plots port precision preload rate rdma_inline rdma_library rdma_recv_queue rdma_send_queue
    reconnect_timeout recv_buffer registered_buffers repetitions reposter response_size reuseport ring_buffers
    seed send_buffer size skip_copy slice spin_time sqpoll stall_timeout sweep table threads time_budget
    timeout timestamps tool tos transport verify wait wake_threshold warmup work workers workload zerocopy
    command_timeout env mtu offload qdisc setup sysctl teardown vars
    sender.threads receiver.threads backend.calls backend.local background.enabled
    link.rtt link.jitter link.loss link.rate link.queue proxy.command proxy.address proxy.port proxy.cpus
    server.protocol server.request server.headers server.body server.command server.address server.on_connect
    client.command client.metrics profile
    build.repo build.revision build.command build.timeout
    server.requests server.load server.request_file server.frame
    server.expect search.min_rate search.max_rate search.resolution
    tls.enabled tls.version tls.cipher tls.resume tls.server_name tls.ca tls.cert tls.key tls.verify
    tls.behind_proxy tls.backend
"""
COMMANDS = {
    "run": "--hosts --sender --receiver --backend --proxy --set --out --tag --resume --allow --dry-run "
    "--strict --json",
    "list": "",
    "show": "--format --all",
    "plot": "--kind --metric --x --case -o --output",
    "compare": "--by --metric --effect --history --no-history --strict --json --markdown",
    "explain": "--case --json",
    "bisect": "--metric --effect --hosts --sender --receiver --backend --proxy --set --out --tag --resume "
    "--allow --dry-run --strict --json",
    "report": "-o --output --title",
    "nightly": "--tag --dry-run --report-only --json",
    "doctor": "--hosts --selftest --port --json",
    "import": "--out --tag --json",
}


@pytest.fixture(scope="module")
def run():
    return socklab.load(next((ROOT / "tests" / "results" / "format-1").rglob("manifest.json")).parent)


def lacking(function, arguments):
    return [name for name in arguments.split() if name not in inspect.signature(function).parameters]


@pytest.mark.parametrize(("name", "arguments"), PYTHON.items(), ids=PYTHON)
def test_the_python_names(name, arguments):
    public = getattr(socklab, name)
    assert name in dir(socklab) and public.__doc__
    assert lacking(public, arguments) == []
    assert not name.endswith("Error") or issubclass(public, socklab.Error)


def test_the_members_of_a_run_and_of_a_comparison(run):
    assert [name for name, arguments in RUN.items() if lacking(getattr(run, name), arguments)] == []
    comparison = socklab.compare(run)
    assert [name for name in COMPARISON.split() if not hasattr(comparison, name)] == []


def test_the_keys_of_a_scenario():
    def is_refused_as_unknown(key):
        with pytest.raises(socklab.InputError) as refusal:
            socklab.Scenario(**{key: object()})
        return bool(re.search("unknown key|does not belong", str(refusal.value)))

    assert list(filter(is_refused_as_unknown, [*KEYS.split(), "link.novel", "rtt"])) == ["link.novel", "rtt"]


@pytest.mark.parametrize(("name", "options"), COMMANDS.items(), ids=COMMANDS)
def test_the_commands_and_their_options(name, options):
    command = cli.get_command(click.Context(cli), name)
    assert {*options.split(), "-v", "--verbose"} <= {word for each in command.params for word in each.opts}


def test_the_manual_shows_all_that_is_pinned():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "notebooks").glob("*.ipynb")]
    shown = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in pages)))
    names = [*PYTHON, *PYTHON.values(), *RUN, *RUN.values(), COMPARISON, KEYS, *COMMANDS, *COMMANDS.values()]
    assert set(re.findall(r"[\w-]+", " ".join(names))) - shown == set()
