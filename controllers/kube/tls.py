"""One TLS context for all connections to an API server. By itself, urllib3 reads the certificates again for each."""

import ssl
from functools import lru_cache

from urllib3.util import create_urllib3_context

from controllers.kube.credentials import Credentials
from controllers.kube.errors import CredentialsError


def tls_context(credentials: Credentials) -> ssl.SSLContext:
    given = credentials.configuration
    return _tls_context(credentials.transport(), given.verify_ssl, given.ssl_ca_cert, given.cert_file, given.key_file)


@lru_cache(maxsize=4)
def _tls_context(
    _transport: tuple[object, ...], verify: bool, authority: str | None, certificate: str | None, key: str | None
) -> ssl.SSLContext:
    """As urllib3 makes it. `_transport` holds the files' contents, so a renewed certificate gets a new context."""
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
    try:
        if authority:
            context.load_verify_locations(authority)
        else:
            context.load_default_certs()
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise CredentialsError(f"cannot load the cluster's certificates: {error}") from None
    return context
