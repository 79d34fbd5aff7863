"""Makes the self-signed certificate of socklab's own receiver. Its key is only ever in memory."""

import datetime
import functools
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from socklab.settings.certificates import Pair

_EITHER_WAY = datetime.timedelta(days=3650)
"""The clock of a lab's host may be far off."""


@functools.cache
def make_pair(name: str, *, with_rsa: bool) -> Pair:
    """For `name` and for loopback, with a P-256 key or an RSA key of 2,048 bits."""
    key = rsa.generate_private_key(65537, 2048) if with_rsa else ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "socklab throw-away")])
    names = map(_alternative_name, dict.fromkeys([name, "localhost", "127.0.0.1", "::1"]))
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _EITHER_WAY)
        .not_valid_after(now + _EITHER_WAY)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    return Pair.of([certificate], key)


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
