"""Which console to ask and with which token: the environment's, or those that `gpuctl login` stored."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from controllers.client.errors import ClientError, LoginRequired
from controllers.util.files import write_private


@dataclass(frozen=True)
class Login:
    url: str
    token: str = field(repr=False)
    user: str = ""  # this and the next are known only of a stored login
    expires_at: str = ""


def normal_url(url: str) -> str:
    """The console's address in one spelling, so that two can be compared."""
    try:
        parts = urlsplit(url)
        usable = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment or "@" in parts.netloc)
        usual_port = {"http": ":80", "https": ":443"}[parts.scheme]
    except (KeyError, ValueError):
        usable = False
    if not (usable and url.isascii() and url.isprintable() and " " not in url):
        what = "GPUCLOUD_URL" if url == environment_url() else "a console's address"
        raise ClientError(f"{what} must be like https://HOST[:PORT], not {url!r}")
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(usual_port)}{parts.path.rstrip('/')}"


def login_file() -> Path:
    from platformdirs import user_config_path  # gpuctl needs none with --kubeconfig

    return Path(os.environ.get("GPUCLOUD_LOGIN_FILE") or user_config_path("gpucloud", appauthor=False) / "login.json")


def stored_login() -> Login | None:
    path = login_file()
    try:
        return msgspec.json.decode(path.read_bytes(), type=Login)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if not os.path.lexists(path):  # as under a home directory that is another user's
            return None
        raise LoginRequired(f"cannot read the login in {path}: {error.strerror}", 401) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise LoginRequired(f"{path} is damaged; run `gpuctl login URL` or `gpuctl logout`", 401) from None


def store_login(login: Login) -> None:
    path = login_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(path, json.dumps(asdict(login), indent=2) + "\n")
    except OSError as error:
        raise ClientError(f"cannot store the login in {path}: {error.strerror}") from None


def forget_login() -> None:
    try:
        login_file().unlink(missing_ok=True)
    except OSError as error:
        raise ClientError(f"cannot delete {login_file()}: {error.strerror}") from None


def environment_url() -> str | None:
    return os.environ.get("GPUCLOUD_URL") or None


def environment_login() -> Login | None:
    url, token = environment_url(), os.environ.get("GPUCLOUD_TOKEN")
    return Login(url, token) if url and token else None


def stored_login_for(url: str | None) -> Login | None:
    """The stored login, unless it is for another console than the one named."""
    stored = stored_login()
    return stored if stored and (not url or normal_url(url) == stored.url) else None


def find_login(url: str | None = None, token: str | None = None) -> Login:
    """What is given comes first, then the environment, then the stored login.

    A token that was not given is only ever paired with the address that it came with.
    """
    named = url or environment_url()
    if token:
        if not named:
            raise LoginRequired("give the console's address with the token, or set GPUCLOUD_URL", 401)
        return Login(named, token)
    ambient = environment_login()
    if ambient and normal_url(named or "") == normal_url(ambient.url):
        return ambient
    if stored := stored_login_for(named):
        return stored
    advice = "set GPUCLOUD_URL to the console's address, and GPUCLOUD_TOKEN to a token"
    raise LoginRequired(f"run `gpuctl login {named or 'URL'}`, or {advice}", 401)
