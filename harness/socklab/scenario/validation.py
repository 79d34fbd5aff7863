"""Refuses a case whose settings cannot run together."""

from socklab.errors import BadKeyError
from socklab.scenario.case_settings import CaseSettings
from socklab.scenario.variables import check_filled_length, with_secrets
from socklab.settings.declaration import entries
from socklab.settings.host_and_link import LONGEST_COMMAND
from socklab.settings.request_entries import LONGEST_REQUEST


def validate(case: CaseSettings) -> None:
    """Raises BadKeyError."""
    _check_filled_lengths(case)  # before any text is filled in, which could take gigabytes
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
