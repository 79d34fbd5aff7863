"""The settings of [tls]."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from socklab.settings.declaration import setting
from socklab.settings.host_and_link import is_off
from socklab.settings.kinds import TRUTH, Kind, spell_plainly, word
from socklab.settings.needs import NOTHING
from socklab.settings.paths import absolute_path
from socklab.settings.quantities import shown
from socklab.settings.scopes import Scope

PAIR_VARIABLES = ("tls_cert", "tls_key")
"""They name the files of the throw-away pair in a command."""
_CONTENTS = re.compile(r"-----BEGIN|\{secret:|^\s*(?:LS0tLS1CRUdJT|M[C-I][A-Za-z\d+/=\s]{60,}$)")
"""PEM, a secret, and the Base64 of PEM or of DER, as a CI job's variables often hold a key."""


def _version(value: object) -> str:
    found = re.fullmatch(r"(?:tls_?)?v?(1\.[23])|auto", word(value))
    if not found:
        raise ValueError(f'{shown(value)} is not known; use "1.2", "1.3" or "auto"')
    return found[1] or "auto"


def _cipher(value: object) -> bool | str:
    if is_off(value) or word(value) == "auto":
        return False
    name = str(value).strip().upper()
    if (
        not re.fullmatch(r"TLS(_[A-Z\d]{1,12}){2,6}|[A-Z\d]{1,12}(-[A-Z\d]{1,12}){1,6}", name)
        or "_WITH_" in name
    ):
        raise ValueError(
            f"{shown(value)} is not OpenSSL's name of one cipher suite; write one such as "
            '"TLS_AES_128_GCM_SHA256" or "ECDHE-ECDSA-AES128-GCM-SHA256", and sweep it to try several'
        )
    return name


def _server_name(value: object) -> bool | str:
    if is_off(value):
        return False
    name = str(value).strip().lower().removesuffix(".")
    try:
        return str(ipaddress.ip_address(name.strip("[]").partition("%")[0]))
    except ValueError:
        if len(name) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", name, re.ASCII):
            raise ValueError(
                f'{shown(value)} is not a host name in ASCII; write one such as "shop.example", with no port'
            ) from None
    return name


def _file(value: object) -> bool | str:
    if is_off(value):
        return False
    if _CONTENTS.search(str(value)):  # which must not be quoted
        raise ValueError("takes the path of a file, and not its contents; save them in a file, and name that")
    return absolute_path(value)


def _certificate(value: object) -> bool | str:
    return True if word(value) in ("true", "{tls_cert}") else _file(value)


def _or_none(value: object) -> object:
    return value or None


def _file_name(value: object) -> str:
    return PurePath(spell_plainly(value)).name


_FILE = Kind("a file, or `false` for none", _file, _or_none, spell=_file_name)
_VERIFYING = Scope("with verify", lambda view: view["verify"])
_OWN_CERTIFICATE = Scope("with a file as cert", lambda view: isinstance(view["cert"], str))


@dataclass(kw_only=True)
class TlsSettings:
    """TLS on the connections of a case. The paths are those of files on the controller."""

    version: Literal["auto", "1.2", "1.3"] = setting(
        "The version of TLS. `auto` is that of `cipher`, or else the newest that both ends have",
        Kind("`auto`, `1.2`, `1.3`", _version),
        "auto",
        needs=NOTHING,
    )
    cipher: str | None = setting(
        "The one cipher suite to offer. By default the host's OpenSSL chooses",
        Kind("OpenSSL's name, or `auto`", _cipher, _or_none),
        needs=NOTHING,
    )
    resume: bool = setting("New connections resume an earlier session", TRUTH, False, needs=NOTHING)
    server_name: str | None = setting(
        "The name to ask for and to verify. By default that in `address`, or else `localhost`",
        Kind("a host name or an IP address", _server_name, _or_none),
        needs=NOTHING,
    )
    ca: str | None = setting(
        "The certificates to trust. By default the throw-away one where it is used, or else the host's",
        _FILE,
        scope=_VERIFYING,
        shapes=False,
        needs=NOTHING,
    )
    cert: str | Literal[True] | None = setting(
        "The client's certificate, followed by its chain",
        Kind("a file, `true` for the throw-away one, or `false`", _certificate, _or_none, spell=_file_name),
        shapes=False,
        needs=NOTHING,
    )
    key: str | None = setting(
        "The private key of `cert`, unless that file has it too",
        _FILE,
        scope=_OWN_CERTIFICATE,
        shapes=False,
        needs=NOTHING,
    )
    verify: bool = setting("Verify the server's certificate and its name", TRUTH, True, needs=NOTHING)
    behind_proxy: bool | None = setting(
        "Whether socklab's receiver speaks TLS behind a proxy. By default it does, unless the proxy's "
        "command has `{tls_cert}` or `ca` is set",
        TRUTH,
        needs=NOTHING,
    )
    backend: bool = setting("In `tiered`, the calls to the backend use TLS too", TRUTH, True, needs=NOTHING)
    cert_name: str = ""
    """It stands for `cert` in the `case_id`, which so outlasts a renewal and a move of the folder."""

    def __post_init__(self) -> None:
        self.cert_name = PurePath(str(self.cert)).name if self.cert else ""

    @property
    def version_of_cipher(self) -> str | None:
        return self.cipher and ("1.3" if self.cipher.startswith("TLS_") else "1.2")
