"""What is particular to [tls]: which of its keys go together, and whether its files can be used."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.scenario.variables import fill_text, names_in
from socklab.settings.tls import PAIR_VARIABLES, TlsSettings


class _TlsTable(OptionalTable[TlsSettings]):
    suits_patterns = True

    def build(self, fields: dict[str, Any], case: RestOfCase) -> TlsSettings:
        tls = super().build(fields, case)
        if tls.version_of_cipher and tls.version not in ("auto", tls.version_of_cipher):
            raise BadKeyError(
                "tls.cipher",
                f"{tls.cipher} belongs to TLS {tls.version_of_cipher}, and tls.version is {tls.version}; "
                "leave the version out",
            )
        return tls

    def check(self, values: TlsSettings, case: RestOfCase) -> None:
        if case.has_client:
            _check_client(case)
        elif values.ca and not (case.server or case.proxy or values.cert):
            raise BadKeyError(
                "tls.ca",
                "has nothing to verify, since socklab's own receiver has a throw-away certificate; "
                "leave it out, or add a [server] or tls.cert",
            )
        if values.ca or isinstance(values.cert, str):
            from socklab.settings import certificates  # it is slow to load

            if values.ca:
                certificates.read_trusted(values.ca)
            if isinstance(values.cert, str):
                certificates.read_pair(values.cert, values.key)


def _check_client(case: RestOfCase) -> None:
    """socklab cannot see a client's connections, so its command must show that it uses TLS."""
    command, variables = str(case.given.get("client.command")), case.host_settings("sender").vars
    if "https://" not in fill_text(command, variables) and not names_in(command) & {"tls", *PAIR_VARIABLES}:
        raise BadKeyError(
            "tls",
            "a [client] makes its own connections, and its command has no {tls}, {tls_cert} or https URL; "
            "add one, or remove tls, since a server gets {tls_cert} and {tls_key} without it",
        )


TLS = _TlsTable("tls", TlsSettings, "`tls = true` alone takes the defaults. [tls.md](tls.md) explains it.")
