"""Refuses a case whose settings cannot run together."""

from socklab.errors import BadKeyError
from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.flow_validation import check_flows
from socklab.scenario.variables import check_filled_length, with_secrets
from socklab.settings.declaration import entries
from socklab.settings.host_and_link import LONGEST_COMMAND
from socklab.settings.patterns import INTO_ONE_HOST
from socklab.settings.request_entries import LONGEST_REQUEST


def validate(case: CaseSettings) -> None:
    """Raises BadKeyError."""
    _check_filled_lengths(case)  # before any text is filled in, which could take gigabytes
    if case.declared_flows:
        check_flows(case, validate)
    _ = case.resolution  # working a value out checks it
    if load := case.background:
        try:
            validate(load)
        except BadKeyError as problem:
            raise BadKeyError("background", problem) from None
    for role in case.roles:
        if case.view(role)["preload"] and "LD_PRELOAD" in case.host_settings(role).env:
            raise BadKeyError("env.LD_PRELOAD", "preload sets this variable too; keep one")
    for table, values in case.tables.items():
        table.check(values, case)
    if case.value("pattern"):
        _check_pattern(case)


def _check_pattern(case: CaseSettings) -> None:
    """A pattern needs socklab's own agents at both ends of each edge, on hosts that exist."""
    view, load = case.view(), case.background
    for table in case.tables:
        if not table.suits_patterns:
            raise BadKeyError("pattern", f"cannot be used with a [{table.name}]; set one of the two to false")
    if view["tool"] != "socklab":
        raise BadKeyError("pattern", f'{view["tool"]} measures one pair of hosts; set tool = "socklab"')
    if view["profile"]:
        raise BadKeyError("pattern", "cannot be profiled; profile one pair, with --sender and --receiver")
    views = [each.view(role) for each in filter(None, (case, load)) for role in each.roles]
    if any(each["multicast"] for each in views):
        raise BadKeyError("pattern", "a multicast reaches all receivers at once; leave out one of the two")
    if view["pattern"] in INTO_ONE_HOST and any(each["port"] for each in views):
        raise BadKeyError(
            "port",
            f"in {view['pattern']}, a host listens on a port for each sender; leave port out, or set "
            'pattern = "permutation"',
        )


def _check_filled_lengths(case: CaseSettings) -> None:
    """The limits on texts hold after their variables are filled in, too."""
    for role, key, value in case.assignments():
        if not (value and key.setting.filled):
            continue
        variables = case.host_settings(role).vars
        parts = entries(key.path, value)
        if key.setting.filled == "request":
            texts, limit = {key.path: [text for _, text in parts]}, LONGEST_REQUEST
            variables = dict(with_secrets(variables, case.secrets))
        else:
            texts, limit = {path: [text] for path, text in parts}, LONGEST_COMMAND
        for path, each in texts.items():
            try:
                check_filled_length(each, variables, limit)
            except ValueError as problem:
                raise BadKeyError(path, problem) from None
