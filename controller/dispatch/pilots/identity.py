"""The listener's key, certificate and secret, which outlast a restart."""

import contextlib
import hashlib
import hmac
import os
import secrets
import ssl
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from controller.errors import GridnapError

SECRET_BYTES = 32


class Identity:
    def __init__(self, state_dir: Path) -> None:
        path = state_dir / "pilots.secret"
        try:
            self._secret = _read_or_make(path, lambda: secrets.token_bytes(SECRET_BYTES))
            if len(self._secret) != SECRET_BYTES:
                raise ValueError(f"it does not have {SECRET_BYTES} bytes")
            path = state_dir / "pilots.pem"
            _, header, rest = _read_or_make(path, _new_key_and_certificate).decode().partition(ssl.PEM_HEADER)
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(path, password="")
            self.certificate_sha256 = hashlib.sha256(ssl.PEM_cert_to_DER_cert(header + rest)).hexdigest()
        except (OSError, ValueError) as error:
            raise GridnapError(
                f"cannot use {path}: {error}; if it is damaged, remove it, which turns away the pilots now running"
            ) from error
        self.context.minimum_version = ssl.TLSVersion.TLSv1_2
        self.context.options |= ssl.OP_NO_RENEGOTIATION
        self.context.num_tickets = 0

    def token(self, pilot: str) -> str:
        return hmac.new(self._secret, pilot.encode(), hashlib.sha256).hexdigest()

    def accepts(self, pilot: str, token: str) -> bool:
        return hmac.compare_digest(self.token(pilot).encode(), token.encode())


def _read_or_make(path: Path, make: Callable[[], bytes]) -> bytes:
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:  # mode 600
            draft.write(make())
            draft.flush()
            os.fsync(draft.fileno())
            with contextlib.suppress(FileExistsError):  # unlike a rename, a link never replaces one in use
                os.link(draft.name, path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    return path.read_bytes()


def _new_key_and_certificate() -> bytes:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "gridnap pilots")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
        .sign(key, hashes.SHA256())
    )
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificate.public_bytes(Encoding.PEM)
