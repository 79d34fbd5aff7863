"""Reads the certificates and keys that a scenario names, as PEM texts. A key is never stored or shown."""

import codecs
import functools
import stat
import warnings
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from socklab.errors import BadKeyError

_MOST_BYTES = 4 << 20


class Pair(NamedTuple):
    cert: str
    key: str

    def __repr__(self) -> str:
        return "Pair(...)"

    @classmethod
    def of(cls, chain: list[x509.Certificate], key: PrivateKeyTypes) -> "Pair":
        text = key.private_bytes(
            Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return cls(_as_pem(chain), text.decode())


def read_trusted(path: str) -> str:
    """Raises BadKeyError."""
    return _as_pem(_certificates("tls.ca", path, _read("tls.ca", path)))


def read_pair(cert_path: str, key_path: str | None) -> Pair:
    """The key's own certificate comes first. Without `key_path`, one file has both. Raises BadKeyError."""
    chain = _certificates("tls.cert", cert_path, _read("tls.cert", cert_path))
    path = key_path or cert_path
    key = _private_key(path, _read("tls.key", path))
    own = [each for each in chain if each.public_key() == key.public_key()]
    if not own:
        raise BadKeyError("tls.key", f"the key in {path} is not the key of any certificate in {cert_path}")
    return Pair.of(own + [each for each in chain if each not in own], key)


def _as_pem(certificates: list[x509.Certificate]) -> str:
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)


def _read(setting: str, path: str) -> bytes:
    """DER as it is, and PEM without what an editor or a paste may have added."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MOST_BYTES:
            raise BadKeyError(setting, f"{path} is not a file of at most 4 MiB; name a PEM or DER file")
        data = Path(path).read_bytes()
    except OSError as error:
        raise BadKeyError(setting, f"cannot read {path}: {error.strerror}; check the path") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if b"-----BEGIN" not in data:
        return data
    lines = map(bytes.strip, data.removeprefix(codecs.BOM_UTF8).splitlines())
    return b"\n".join(line for line in lines if line) + b"\n"


@functools.lru_cache(16)
def _certificates(setting: str, path: str, data: bytes) -> list[x509.Certificate]:
    try:
        with warnings.catch_warnings(action="ignore"):  # some public roots have a serial number of zero
            if b"-----BEGIN" in data:
                return x509.load_pem_x509_certificates(data)
            return [x509.load_der_x509_certificate(data)]
    except (ValueError, x509.InvalidVersion):
        raise BadKeyError(
            setting,
            f"{path} holds no certificate in plain PEM or DER, or a damaged one; convert a .p12 or .pfx file "
            "with `openssl pkcs12 -nodes`, a .p7b file with `openssl pkcs7 -print_certs`, and a TRUSTED "
            "CERTIFICATE with `openssl x509`",
        ) from None


@functools.lru_cache(16)
def _private_key(path: str, data: bytes) -> PrivateKeyTypes:
    load = serialization.load_pem_private_key if b"-----BEGIN" in data else serialization.load_der_private_key
    try:
        if b"Proc-Type: 4,ENCRYPTED" not in data:
            return load(data, None)
    except (ValueError, UnsupportedAlgorithm):
        raise BadKeyError(
            "tls.key", f"{path} holds no private key, or a damaged one; name the key's PEM or DER file"
        ) from None
    except TypeError:  # it needs a password
        pass
    raise BadKeyError("tls.key", f"{path} is encrypted; name a copy that `openssl pkey` has decrypted")
