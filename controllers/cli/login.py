"""`gpuctl login`, `logout` and `config`."""

import ipaddress
import sys
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from urllib.parse import urlsplit

from controllers.cli.adding import AddCommand
from controllers.cli.console import console_for
from controllers.cli.output import printable, show, warn
from controllers.client import device_login, logins
from controllers.client.errors import ClientError, LoginRequired
from controllers.client.transport import Transport
from controllers.kube.credentials import load_credentials
from controllers.kube.errors import KubeError


def commands(add: AddCommand) -> None:
    sub = add(login, "log in to a console, by a code that you confirm in a browser")
    sub.add_argument("url", metavar="URL", nargs="?", type=_url, help="default: that of the last login")
    add(logout, "revoke the stored login, and delete it")
    add(config, "show which console and which cluster would be used")


def login(args: Namespace) -> None:
    earlier = _readable_login()
    if not (url := args.url or (earlier and earlier.url)):
        raise ClientError("give the console's address, as in `gpuctl login https://gpus.example.com`")
    if is_exposed(url):
        warn(f"{url} is plain HTTP, so anybody on the network can read the token; use https if the console has it")
    made = device_login.log_in(url, _show_code)
    try:
        logins.store_login(made)
    except ClientError:
        _revoke(made)
        raise
    if earlier:
        _revoke(earlier)
    if logins.environment_login() or not logins.stored_login_for(logins.environment_url()):
        warn("GPUCLOUD_URL is set in this shell, and comes before this login; unset it to use the login")
    data = {"console": made.url, "user": made.user, "expiresAt": made.expires_at}
    show(args.output, data, (), [[f"Logged in to {made.url} as {made.user}, until {made.expires_at[:10]}"]])


def logout(args: Namespace) -> None:
    """The login is deleted even if the console is gone, or it would stand in the way of a kubeconfig for good."""
    stored = _readable_login()
    revoked = bool(stored and _revoke(stored))
    logins.forget_login()
    said = f"Logged out of {stored.url}" if stored else "You are not logged in"
    show(args.output, {"console": stored and stored.url, "revoked": revoked}, (), [[said]])
    args.status = int(bool(stored) and not revoked)


def config(args: Namespace) -> None:
    console = console_for(args)
    data: dict[str, object] = dict.fromkeys(("kubeconfig", "context", "server", "namespace"))
    rows: list[tuple[str, object]] = []
    try:
        found = load_credentials(args.kubeconfig, args.context)
    except KubeError:
        if console is None:
            raise
    else:
        namespace = args.namespace or found.namespace
        data = {"kubeconfig": found.files, "context": found.context, "server": found.server, "namespace": namespace}
        rows += {**data, "kubeconfig": ", ".join(found.files) or "the pod's service account"}.items()
    if console is None:
        show(args.output, {**data, "jobs": "kubeconfig", "console": None}, (), [*rows, ("jobs", "by the kubeconfig")])
        return
    used = logins.find_login()
    source = str(logins.login_file()) if used.user else "GPUCLOUD_TOKEN"
    about = {"url": console.url, "token": source, "user": used.user or None, "expiresAt": used.expires_at or None}
    rows += [("jobs", f"through the console at {console.url}"), ("token", f"from {source}")]
    rows += [("user", used.user), ("expires", used.expires_at)] if used.user else []
    show(args.output, {**data, "jobs": "console", "console": about}, (), rows)


def is_exposed(url: str) -> bool:
    """Whether a token that is sent there crosses a network unencrypted."""
    parts = urlsplit(url)
    with suppress(ValueError):
        if ipaddress.ip_address(parts.hostname or "").is_loopback:
            return False
    return parts.scheme == "http" and parts.hostname != "localhost"


def _show_code(page: str, code: str) -> None:
    advice = f"Open this page in a browser, and confirm the code {printable(code)} there:"
    print(f"{advice}\n\n    {printable(page)}\n", file=sys.stderr, flush=True)


def _revoke(stored: logins.Login) -> bool:
    try:
        Transport(stored.url, stored.token).post("/logout")
    except LoginRequired:
        pass  # it has expired or been revoked
    except ClientError as error:
        warn(f"the token for {stored.url} was not revoked: {error}; delete it there under Admin, API tokens")
        return False
    return True


def _readable_login() -> logins.Login | None:
    try:
        return logins.stored_login()
    except LoginRequired:
        return None


def _url(text: str) -> str:
    try:
        return logins.normal_url(text if "://" in text else f"https://{text}")
    except ClientError as error:
        raise ArgumentTypeError(str(error)) from None
