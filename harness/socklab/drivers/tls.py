"""Decides which ends of a trial speak TLS, what each presents, and whom it trusts.

Keys go to an agent in its frames, and nowhere else. The modules that use `cryptography` are slow to load, so
a trial without TLS does not import them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from socklab.measurement.endpoints import Endpoint, Group
from socklab.scenario import Case
from socklab.scenario.variables import names_in
from socklab.settings.programs import split_address
from socklab.settings.tls import PAIR_VARIABLES, TlsSettings

if TYPE_CHECKING:
    from socklab.settings.certificates import Pair

_making_pair = threading.Lock()


def speaks_tls(case: Case, group: Group, agent: Endpoint) -> bool:
    """On either of its hops."""
    return _is_secured(case, group, agent, agent) or (
        agent in group.receivers
        and group.backend is not None
        and _is_secured(case, group, agent, group.backend)
    )


def of_hop(case: Case, group: Group, agent: Endpoint, listener: Endpoint) -> dict[str, Any] | None:
    """`TlsSettings` of native/agent/settings.hpp for its end of the hop to `listener`. None is plain text.

    Raises InputError if a file cannot be used any more.
    """
    if not (case.tls and _is_secured(case, group, agent, listener)):
        return None
    from socklab.settings.certificates import read_pair, read_trusted

    tls, own = case.tls, _throwaway_pair(case)
    client = read_pair(tls.cert, tls.key) if isinstance(tls.cert, str) else own if tls.cert else None
    named = read_trusted(tls.ca) if tls.ca else ""
    version = tls.version_of_cipher or tls.version
    shared = {"version": None if version == "auto" else version, "cipher": tls.cipher, "resume": tls.resume}
    if agent is listener:
        trusted = client and (named if named and not case.proxy else client.cert)
        return shared | own._asdict() | {"verify": bool(client), "ca": trusted}
    if listener is group.backend or _reaches_own_receiver(case, tls):
        name, trusted = _throwaway_name(case), own.cert + (named if case.proxy else "")
    else:
        name, trusted = (
            _server_name(case, tls),
            named or (own.cert if _pair_variables(group.programs) else ""),
        )
    presented = client._asdict() if client else {}
    return shared | presented | {"verify": tls.verify, "server_name": name, "ca": trusted}


def files_for(case: Case, program: Endpoint) -> dict[str, str]:
    """The texts of those files of the throw-away pair that its command names, by their variables."""
    names = _pair_variables([program])
    pair = zip(PAIR_VARIABLES, _throwaway_pair(case), strict=True) if names else ()
    return {name: text for name, text in pair if name in names}


def _is_secured(case: Case, group: Group, agent: Endpoint, listener: Endpoint) -> bool:
    if not case.tls or agent.background or agent not in group.agents:
        return False
    if listener is group.backend:
        return case.tls.backend
    return agent in group.senders or _reaches_own_receiver(case, case.tls)


def _reaches_own_receiver(case: Case, tls: TlsSettings) -> bool:
    if case.server or not case.proxy:
        return not case.server
    if tls.behind_proxy is not None:
        return tls.behind_proxy
    return not (tls.ca or names_in(case.proxy.command) & {*PAIR_VARIABLES})


def _pair_variables(endpoints: Iterable[Endpoint]) -> set[str]:
    """A user's own variable of such a name wins."""
    programs = [each.program for each in endpoints if each.program]
    return {name for it in programs for name in names_in(it.command) - {*it.vars} if name in PAIR_VARIABLES}


def _server_name(case: Case, tls: TlsSettings) -> str:
    """The first program on the path that is running, or has the throw-away pair, is the one to verify."""
    address = case.server.address if case.server else None
    if case.proxy and (case.proxy.address or names_in(case.proxy.command) & {*PAIR_VARIABLES}):
        address = case.proxy.address
    if tls.server_name or not address:
        return _throwaway_name(case)
    return split_address(address)[0].partition("%")[0]


def _throwaway_name(case: Case) -> str:
    return (case.tls and case.tls.server_name) or "localhost"


def _throwaway_pair(case: Case) -> Pair:
    """A cipher suite of TLS 1.2 names the kind of key."""
    from socklab.drivers.throwaway_pair import make_pair

    tls = case.tls
    with_rsa = bool(tls and tls.version_of_cipher == "1.2" and "ECDSA" not in str(tls.cipher))
    with _making_pair:  # both ends must get the same one
        return make_pair(_throwaway_name(case), with_rsa=with_rsa)
