"""Every shipped scenario, shortened, through the command line."""

import pytest
from click.testing import CliRunner

from lab import servers, tool
from socklab.cli import cli
from socklab.scenario.loading import load_scenario, shipped
from socklab.store import StoredRun
from standstills import stood_still

SHORTENED = ["duration=300ms", "warmup=0", "repetitions=1"]
LATER_FLOWS = {"cubic-vs-bbr": ["flow.bbr.start=50ms"]}
#: What every Linux host can run. Any other case may be unsupported, but none may fail.
PORTABLE = {
    "engine": ("socket", "ring"),
    "tool": ("socklab",),
    "receiver_engine": (None,),
    "transport": ("tcp", "udp", "unix", "shm"),
}
NEEDS = {
    "redis": servers.redis,
    "redis-mix": servers.redis,
    "nginx": servers.nginx,
    "proxy": servers.socat_proxy,
    "tls-cost": servers.nginx,
    "http2": lambda: (servers.nginx(), tool("h2load", "nghttp2-client")),
}


def portable(row):
    return all(row.get(key) in values for key, values in PORTABLE.items()) and not (
        row["fast_path"] or row["zerocopy"] == "on"
    )


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_scenario_runs_and_prints_every_case(name, tmp_path, idle):
    scenario = load_scenario(name)
    if needed := NEEDS.get(name):
        needed()
    settings = SHORTENED + ["search.resolution=100%", "budget.loss_ratio=<= 100%"] * bool(scenario.search)
    settings += LATER_FLOWS.get(name, [])
    words = [word for setting in settings for word in ("--set", setting)] + ["--allow", "commands"]
    done = CliRunner().invoke(cli, ["run", name, "--out", str(tmp_path), *words], catch_exceptions=False)
    (folder,) = tmp_path.iterdir()
    rows = StoredRun.open(folder).rows
    measured = [row for row in rows if row["status"] in ("ok", "degraded")]
    missed = [row for row in rows if not idle and stood_still(row["reason"])]
    others = [row for row in rows if row not in measured + missed]
    assert [
        (row["case"], row["reason"]) for row in others if portable(row) or row["status"] == "failed"
    ] == []
    assert all(row["reason"] for row in others)
    assert all(row["client_rate" if row.get("client") else "received"] > 0 for row in measured)
    if name.startswith("windows"):
        assert (done.exit_code, measured) == (1, [])
        return
    if not scenario.search:
        assert done.exit_code == bool(missed), done.output
        assert len(rows) == len(scenario.cases())
    everything = CliRunner().invoke(cli, ["show", "--all", str(folder)]).stdout
    assert [case.label for case in scenario.cases() if (case.label or "") not in everything] == []
    assert (
        max(len(line) for line in (done.stdout + everything).splitlines() if str(folder) not in line) <= 100
    )
    too_few = missed or (not idle and any((row.get("received") or 100) < 100 for row in measured))
    assert too_few or len(list(folder.glob("*.png"))) >= len(scenario.plots or ["the default"])
