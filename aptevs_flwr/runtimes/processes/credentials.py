"""One deployment's certificate, which proves a server, and its secret, which proves a client."""

import datetime
import hmac
import os
import secrets
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from aptevs_flwr.support.errors import InputError

# Peers trust this one certificate and no authority, so its name need not be any host's.
SERVER_NAME = "aptevs"
HEADER = "aptevs-secret"
_CERTIFICATE = "certificate.pem"
_KEY = "key.pem"
_SECRET = "secret"
_MIN_SECRET_LENGTH = 32


def new_certificate() -> tuple[bytes, bytes]:
    """With its key, both as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    lifetime = (now - datetime.timedelta(days=1), now + datetime.timedelta(days=3650))
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *lifetime
    ).add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
    pem = serialization.Encoding.PEM
    plain = serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return builder.sign(key, hashes.SHA256()).public_bytes(pem), private


def generate(folder: Path) -> None:
    """Keeps what is there, so that a role that restarts still knows the others."""
    if (folder / _SECRET).exists():
        return
    certificate, key = new_certificate()
    contents = {_CERTIFICATE: certificate, _KEY: key, _SECRET: secrets.token_hex(32).encode()}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file, data in contents.items():
        with open(folder / file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as f:
            f.write(data)


class Credentials:
    """Read from the folder that `aptevs prepare` made."""

    def __init__(self, folder: Path, serves: bool = True) -> None:
        """A vehicle host serves nobody, and needs no key."""
        self.certificate_path = folder / _CERTIFICATE
        self.key_path = folder / _KEY
        try:
            self.certificate = self.certificate_path.read_bytes()
            self.key = self.key_path.read_bytes() if serves else b""
            self.secret = (folder / _SECRET).read_text("ascii").strip()
            self.client_context = ssl.create_default_context(cafile=self.certificate_path)
        except (OSError, ValueError) as error:
            raise InputError(f"--secrets {folder}: {error}; `aptevs prepare` makes them") from None
        self.client_context.check_hostname = False
        if serves:
            try:
                server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                server.load_cert_chain(self.certificate_path, self.key_path, password="")
            except ssl.SSLError:
                raise InputError(
                    f"{self.key_path} is not the key of {self.certificate_path}"
                ) from None
        if len(self.secret) < _MIN_SECRET_LENGTH:
            raise InputError(f"{folder / _SECRET} needs at least {_MIN_SECRET_LENGTH} characters")

    def admit(self, offered: object) -> bool:
        """Whether this is the secret. The time that it takes tells nothing."""
        return hmac.compare_digest(str(offered).encode(), self.secret.encode())
