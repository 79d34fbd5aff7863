"""A certificate authority for tests, and TLS servers that use its files."""

import contextlib
import datetime
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab import servers

PEM = serialization.Encoding.PEM


class Issued:
    """A certificate and its key, in the files `cert` and `key`. Without an issuer it is an authority."""

    def __init__(self, folder, title, issuer=None, *, name="localhost", days=(-1, 1), authority=False):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, title)])
        begin, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(each) for each in days)
        signer = issuer or self
        self.certificate = (
            x509.CertificateBuilder(
                signer.subject,
                self.subject,
                self.private.public_key(),
                x509.random_serial_number(),
                begin,
                end,
            )
            .add_extension(x509.BasicConstraints(authority or not issuer, None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(signer.private, hashes.SHA256())
        )
        self.cert, self.key = folder / f"{title}.pem", folder / f"{title}.key"
        self.cert.write_bytes(self.certificate.public_bytes(PEM))
        self.key.write_bytes(self.key_bytes())

    def key_bytes(self, encoding=PEM, password=None):
        encryption = serialization.BestAvailableEncryption(password) if password else None
        form = serialization.PrivateFormat.PKCS8
        return self.private.private_bytes(encoding, form, encryption or serialization.NoEncryption())


def tls_nginx(http="", cert="{tls_cert}", key="{tls_key}", log="off", **parts):
    files = f"ssl_certificate {cert}; ssl_certificate_key {key}; ssl_protocols TLSv1.2 TLSv1.3;"
    command = servers.nginx(http=f"access_log {log}; {files} {http}", **parts)
    return command.replace("{address}:{port};", "{address}:{port} ssl;")


@contextlib.contextmanager
def scripted_tls(issued, serve):
    """As `servers.scripted`, with a connection whose handshake is over."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(issued.cert, issued.key)

    def secured(connection):
        with context.wrap_socket(connection, server_side=True) as inner:
            serve(inner)

    with servers.scripted(secured) as address:
        yield address
