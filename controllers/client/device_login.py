"""The program's side of logging in by a code that a person confirms in a browser (RFC 8628)."""

import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec

from controllers.client.errors import ClientError, LoginRequired, Unavailable
from controllers.client.logins import Login
from controllers.client.transport import Transport

GRANT_TYPE = "urn:ietf:params:oauth:grant-type:device_code"
SLOW_DOWN_SECONDS = 5
_EXPIRED = "the code expired before it was confirmed; run the command again"
_ENDINGS = {
    "access_denied": "the login was denied in the browser",
    "expired_token": _EXPIRED,
    "invalid_grant": "the console no longer knows the code; run the command again",
}


class _Authorization(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri_complete: str
    expires_in: int
    interval: int = 5


def log_in(url: str, show: Callable[[str, str], None], sleep: Callable[[float], None] = time.sleep) -> Login:
    """`show` is given the page to open and the code to check there. It waits until the person has decided."""
    console = Transport(url, pauses=())  # a wrong address is said at once, and the polling repeats itself
    asked = _ask_for_code(console)
    show(asked.verification_uri_complete, asked.user_code)
    interval, deadline = asked.interval, time.monotonic() + asked.expires_in
    while time.monotonic() < deadline:
        sleep(interval)
        try:
            granted = console.post_form(
                "/device/token", grant_type=GRANT_TYPE, device_code=asked.device_code, client_id="gpuctl"
            )
        except ClientError as error:
            if isinstance(error, Unavailable) or str(error) == "slow_down":
                interval += SLOW_DOWN_SECONDS
            elif str(error) != "authorization_pending":
                raise ClientError(_ENDINGS.get(str(error), str(error)), error.code) from None
        else:
            return Login(console.url, granted["access_token"], granted["user"], granted["expires_at"])
    raise ClientError(_EXPIRED)


def _ask_for_code(console: Transport) -> _Authorization:
    try:
        answer = console.post_form("/device/code", client_id="gpuctl", host=socket.gethostname())
        return msgspec.convert(answer, _Authorization)
    except msgspec.ValidationError:
        failure = ClientError(f"{console.url} does not answer as a gpucloud console does")
    except LoginRequired:
        failure = ClientError(f"{console.url} demands a login first, as a proxy in front of it may", 401)
    except ClientError as error:
        failure = error
    advice = _advice(console.url, failure)
    raise type(failure)(f"{failure}; {advice}", failure.code) if advice else failure


def _advice(url: str, failure: ClientError) -> str:
    """For the usual mistakes in an address. No other address is tried unasked, since it would be given a token."""
    parts = urlsplit(url)
    if "CERTIFICATE_VERIFY_FAILED" in str(failure):
        return "if the console has a private certificate authority, set SSL_CERT_FILE to that authority's certificate"
    if "[SSL" in str(failure) or "handshake" in str(failure):  # Daphne answers a TLS greeting with silence
        return f"if the console serves plain HTTP, give http://{parts.netloc}"
    if isinstance(failure, Unavailable):
        return ""
    if parts.path:
        return f"if that is the address of a page, give only {parts.scheme}://{parts.netloc}"
    return f"try https://{parts.netloc}" if parts.scheme == "http" and 300 <= failure.code < 400 else ""
