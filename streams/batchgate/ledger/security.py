"""Carries the `[kafka]` table's TLS and SASL settings over to Faust's client, which is not librdkafka."""

import ssl
import tempfile
from collections.abc import Mapping
from pathlib import Path

from faust.auth import GSSAPICredentials, SASLCredentials, SSLCredentials
from faust.types.auth import CredentialsT

from batchgate.errors import TopologyError

_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


def credentials(kafka: Mapping[str, object]) -> CredentialsT | None:
    settings = {key: str(value) for key, value in kafka.items()}
    protocol = settings.get("security.protocol", "plaintext").lower()
    context = _tls_context(settings) if protocol.endswith("ssl") else None
    if not protocol.startswith("sasl"):
        return SSLCredentials(context) if context else None
    mechanism = (settings.get("sasl.mechanism") or settings.get("sasl.mechanisms", "GSSAPI")).upper()
    if mechanism == "GSSAPI":
        service = settings.get("sasl.kerberos.service.name", "kafka")
        return GSSAPICredentials(kerberos_service_name=service, ssl_context=context)
    if mechanism not in _PASSWORD_MECHANISMS:
        raise TopologyError(
            f"[kafka]: the ledger cannot log in with {mechanism}. Give it SCRAM or a client certificate"
        )
    username, password = settings.get("sasl.username"), settings.get("sasl.password")
    return SASLCredentials(username=username, password=password, ssl_context=context, mechanism=mechanism)


def _tls_context(settings: Mapping[str, str]) -> ssl.SSLContext:
    if "ssl.keystore.location" in settings:
        raise TopologyError("[kafka]: the ledger needs ssl.certificate.location and ssl.key.location, not a keystore")
    try:
        context = _trusting(settings.get("ssl.ca.location", "probe"), settings.get("ssl.ca.pem"))
        # librdkafka accepts private authorities that lack the extensions which Python's strict mode asks for.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if revoked := settings.get("ssl.crl.location"):
            context.load_verify_locations(revoked)
            context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
        if ciphers := settings.get("ssl.cipher.suites"):
            context.set_ciphers(ciphers)
        verify = settings.get("enable.ssl.certificate.verification", "true").lower() not in ("false", "f", "0")
        context.check_hostname = verify and settings.get("ssl.endpoint.identification.algorithm", "").lower() != "none"
        context.verify_mode = ssl.CERT_REQUIRED if verify else ssl.CERT_NONE
        if certificate := _pem(settings, "certificate"):
            # Python loads a key only from a file. This one is private to the user, and is gone at once.
            with tempfile.NamedTemporaryFile() as chain:
                chain.write(b"\n".join((_pem(settings, "key"), certificate)))
                chain.flush()
                context.load_cert_chain(chain.name, password=settings.get("ssl.key.password", ""))
    except OSError as problem:
        raise TopologyError(f"[kafka]: the ssl settings cannot be loaded: {problem}") from None
    return context


def _trusting(location: str, text: str | None) -> ssl.SSLContext:
    if text or location == "probe":
        return ssl.create_default_context(cadata=text)
    if Path(location).is_dir():
        return ssl.create_default_context(capath=location)
    return ssl.create_default_context(cafile=location)


def _pem(settings: Mapping[str, str], kind: str) -> bytes:
    location = settings.get(f"ssl.{kind}.location")
    return Path(location).read_bytes() if location else settings.get(f"ssl.{kind}.pem", "").encode()
