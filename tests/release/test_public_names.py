"""What users' scripts depend on. A name may be added here; none may change or go."""

import inspect

import click

import socklab
from socklab.cli import cli


def words(text):
    return set(text.split())


def parameters(function):
    return " ".join(name for name in inspect.signature(function).parameters if name != "self")


def test_the_python_names():
    assert set(dir(socklab)) == words(
        "BudgetError Comparison Error HostError InputError Run Scenario StoreError "
        "change_points compare history load plot_trend run"
    )
    for name in dir(socklab):
        public = getattr(socklab, name)
        assert public.__name__ == name and public.__doc__
        assert not name.endswith("Error") or issubclass(public, socklab.Error)


def test_the_arguments_of_run():
    assert (
        parameters(socklab.run)
        == "scenario hosts sender receiver backend proxy out tags resume progress allow settings"
    )


def test_the_members_of_a_run():
    members = {name for name in dir(socklab.Run) if not name.startswith("_")}
    assert members == words(
        "cases explain folder histogram manifest name plot require roles samples series summary threads "
        "trials"
    )


def test_the_keys_of_a_scenario():
    assert set(socklab.Scenario.model_fields) == words(
        """
        arrivals backend background baseline batch budget busy_poll case congestion cork count cpus depth
        description direction drain duration engine exclude family fast_path flows gro gso link_speed
        max_samples multicast multishot name nodelay plots port precision preload rate rdma_inline
        rdma_library rdma_recv_queue rdma_send_queue receiver reconnect_timeout recv_buffer
        registered_buffers repetitions reposter response_size reuseport ring_buffers search seed send_buffer
        sender size skip_copy slice spin_time sqpoll stall_timeout sweep table threads time_budget timeout
        timestamps tos transport verify wait wake_threshold warmup work workers workload zerocopy
        command_timeout env link mtu offload proxy qdisc server setup sysctl teardown tool vars
        """
    )


def test_the_commands_and_their_options():
    context = click.Context(cli)
    options = {
        name: " ".join(o for p in cli.get_command(context, name).params for o in p.opts if o.startswith("-"))
        for name in cli.list_commands(context)
    }
    assert all(text.endswith("-v --verbose") for text in options.values())
    options = {name: text.removesuffix("-v --verbose").strip() for name, text in options.items()}
    assert options == {
        "run": "--hosts --sender --receiver --backend --proxy --set --out --tag --resume --allow --dry-run "
        "--strict --json",
        "list": "",
        "show": "--format --all",
        "plot": "--kind --metric --x --case -o --output",
        "compare": "--by --metric --effect --history --no-history --strict --json --markdown",
        "explain": "--case --json",
        "report": "-o --output --title",
        "nightly": "--tag --dry-run --report-only --json",
        "doctor": "--hosts --selftest --port --json",
        "import": "--out --tag --json",
    }
