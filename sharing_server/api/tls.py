"""The TLS context for the `ssl` settings."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sharing_server.config.settings import Settings
from sharing_server.errors import ConfigError


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if settings.ssl is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_certificate(context, settings)
    return context


def load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    tls = settings.ssl
    assert tls
    if tls.self_signed or tls.certificate_file is None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "certificate.pem")
            path.write_bytes(_self_signed(settings.host))
            context.load_cert_chain(path)
        return
    try:
        file = tls.certificate_password_file
        # An empty password keeps OpenSSL from prompting for one.
        password = file.read_text(encoding="utf-8-sig").rstrip("\r\n") if file else ""
        context.load_cert_chain(tls.certificate_file, tls.certificate_key_file, password)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"ssl: cannot load {tls.certificate_file} with {tls.certificate_key_file}: {error}. "
            "Both must be PEM files; an encrypted key needs certificatePasswordFile."
        ) from None


def _self_signed(host: str) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "sharing-server")])
    try:
        address: x509.GeneralName = x509.IPAddress(ip_address(host))
    except ValueError:
        address = x509.DNSName(host.encode("idna").decode())
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)
