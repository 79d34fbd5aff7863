"""What is particular to [tls]: which of its keys go together, and whether its files can be used."""

from typing import Any

from socklab.errors import BadKeyError
from socklab.scenario.section import OptionalTable, RestOfCase
from socklab.settings.tls import TlsSettings


class _TlsTable(OptionalTable[TlsSettings]):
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
        if values.ca and not (case.server or case.proxy or values.cert):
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


TLS = _TlsTable("tls", TlsSettings, "`tls = true` alone takes the defaults. [tls.md](tls.md) explains it.")
