"""The plugin's options, read and checked once a session."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from socklab.analysis.compare.repeats import checked_sources
from socklab.analysis.compare.run_comparison import chosen_metrics, smallest_effect
from socklab.errors import Error, InputError
from socklab.pytest_plugin.baselines import Baselines
from socklab.results.metrics import Metric
from socklab.runner.permission import read_permissions
from socklab.scenario.inventory import Inventory, load_inventory
from socklab.scenario.parsing import canonical_key
from socklab.scenario.writing import read_assignment, read_tag


@dataclass(frozen=True)
class Options:
    inventory: Inventory
    hosts: dict[str, list[str]]  # by role
    out: Path
    settings: dict[str, Any] = field(repr=False)  # its values may be secrets
    tags: dict[str, str]
    metrics: list[Metric]
    effect: float
    allow: frozenset[str]
    strict: bool
    require_verdict: bool
    baselines: Baselines | None
    history: list[Path] | None


_KEY = pytest.StashKey[Options]()


def options_of(config: pytest.Config) -> Options:
    if _KEY not in config.stash:
        try:
            config.stash[_KEY] = _read(config)
        except Error as problem:
            raise pytest.UsageError(f"socklab: {problem}") from None
    return config.stash[_KEY]


def _read(config: pytest.Config) -> Options:
    inventory, baseline = load_inventory(_path(config, "hosts")), _path(config, "baseline")
    history = [
        config.invocation_params.dir / Path(p).expanduser() for p in config.getoption("socklab_history")
    ]
    if history and not baseline:
        raise InputError("--socklab-history needs --socklab-baseline.")
    return Options(
        inventory=inventory,
        hosts=_hosts(config, inventory),
        out=_path(config, "out") or config.invocation_params.dir / "results",
        settings={
            canonical_key(key): value for key, value in map(read_assignment, config.getoption("socklab_set"))
        },
        tags=dict(map(read_tag, config.getoption("socklab_tag"))),
        metrics=chosen_metrics(config.getoption("socklab_metric")),
        effect=smallest_effect(config.getoption("socklab_effect")),
        allow=read_permissions(config.getoption("socklab_allow")),
        strict=config.getoption("socklab_strict"),
        require_verdict=config.getoption("socklab_require_verdict"),
        baselines=Baselines(baseline) if baseline else None,
        history=checked_sources(history) or None,
    )


def _path(config: pytest.Config, name: str) -> Path | None:
    """Made absolute now, because a test may change the working directory."""
    if given := config.getoption(f"socklab_{name}"):
        return config.invocation_params.dir / Path(given).expanduser()
    if given := config.getini(f"socklab_{name}"):
        return (config.inipath.parent if config.inipath else config.rootpath) / Path(given).expanduser()
    return None


def _hosts(config: pytest.Config, inventory: Inventory) -> dict[str, list[str]]:
    """Named hosts come first. Otherwise each pytest-xdist worker has a pair of the pool to itself."""
    senders, receivers = config.getoption("socklab_sender"), config.getoption("socklab_receiver")
    backend = config.getoption("socklab_backend")
    if inventory.pairs and not (senders or receivers):
        worker = getattr(config, "workerinput", {}).get("workerid", "gw0")
        pair = inventory.pair_for(int("0" + "".join(filter(str.isdecimal, worker))))
        senders, receivers, backend = [pair.sender], [pair.receiver], backend or pair.backend
    single = {"backend": backend, "proxy": config.getoption("socklab_proxy")}
    return {"sender": senders, "receiver": receivers} | {role: [n] if n else [] for role, n in single.items()}
