"""Requests to the console's JSON API. A request whose answer is lost is sent again, and acts only once."""

import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3

from controllers.client.errors import ClientError, LoginRequired, Unavailable, error_for
from controllers.client.logins import normal_url
from controllers.sdk.gpucloud_artifacts import PAUSES, TIMEOUT_SECONDS, Console

CONNECT_SECONDS = 10.0
RETRIED = (429, 502, 503, 504)

T = TypeVar("T")


class Transport:
    """It follows no redirect, so the token goes to `url` alone. `pauses` are the seconds between tries."""

    def __init__(
        self, url: str, token: str = "", *, timeout: float = TIMEOUT_SECONDS, pauses: Sequence[float] = PAUSES
    ) -> None:
        self.url = normal_url(url)
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise LoginRequired("the token has characters that no token has", 401)
        self._pauses = pauses
        self._pool = urllib3.PoolManager(
            retries=False, timeout=urllib3.Timeout(connect=min(CONNECT_SECONDS, timeout), read=timeout)
        )

    def get(self, route: str, **query: object) -> dict[str, Any]:
        """A parameter that is None is left out."""
        return self._request("GET", _with_query(route, query), None, {})

    def get_csv(self, route: str, **query: object) -> bytes:
        """The file that a route exports."""
        return self._exchange("GET", _with_query(route, {**query, "format": "csv"}), None, {}, self._csv, retry=True)

    def post(self, route: str, body: Mapping[str, Any] | None = None, *, retry: bool = True) -> dict[str, Any]:
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_urlsafe(16)}
        return self._request(
            "POST", route, json.dumps(msgspec.to_builtins(dict(body or {}))).encode(), headers, retry=retry
        )

    def post_form(self, route: str, **fields: str) -> dict[str, Any]:
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return self._request("POST", route, urlencode(fields, errors="replace").encode(), headers)

    def refusal(self, status: int, cause: str) -> ClientError:
        if status == 401:
            cause = f"{cause.partition('; ')[0]}; log in again with `gpuctl login {self.url}`"
        return error_for(status, cause)

    def _request(
        self, method: str, route: str, body: bytes | None, headers: dict[str, str], *, retry: bool = True
    ) -> dict[str, Any]:
        return self._exchange(method, route, body, headers, self._decode, retry=retry)

    def _exchange(
        self,
        method: str,
        route: str,
        body: bytes | None,
        headers: dict[str, str],
        read: Callable[[int, bytes], T],
        *,
        retry: bool,
    ) -> T:
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        failure: ClientError
        for pause in (*self._pauses, 0) if retry else (0,):
            try:
                status, answer = self._send(method, Console.ROOT + route, body, headers)
            except urllib3.exceptions.HTTPError as error:
                failure = Unavailable(f"cannot reach {self.url}: {_cause_of(error)}", 503)
            else:
                try:
                    return read(status, answer)
                except Unavailable as error:
                    if status not in RETRIED:
                        raise
                    failure = error
            time.sleep(pause)
        raise failure

    def _send(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
        response = self._pool.request(method, self.url + path, body=body, headers=headers, redirect=False)
        return response.status, response.data

    def _csv(self, status: int, answer: bytes) -> bytes:
        if status == 200 and answer.startswith(b'"'):  # the console quotes every cell, and a proxy's page is HTML
            return answer
        self._decode(status, answer)
        raise ClientError(f"{self.url} did not answer with a CSV file", status)

    def _decode(self, status: int, answer: bytes) -> dict[str, Any]:
        try:
            said = json.loads(answer)
        except (ValueError, RecursionError):
            said = None
        if isinstance(said, dict) and 200 <= status < 300:
            return said
        if not (isinstance(said, dict) and "error" in said):
            # Never NotFound: a proxy's 404 says nothing about a job.
            cause = f"{self.url} does not answer as a gpucloud console does (HTTP status {status})"
            raise Unavailable(cause, status) if status in RETRIED else ClientError(cause, status)
        if said.get("code") == "NoRoute":
            raise ClientError(f"{said['error']}; the console at {self.url} may be older than this client", status)
        raise self.refusal(status, str(said["error"]))


def _with_query(route: str, query: Mapping[str, object]) -> str:
    given = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
    return f"{route}?{given}" if given else route


def _cause_of(error: BaseException) -> str:
    """The system's own words, which urllib3 wraps in the description of its connection."""
    while error.__cause__ or (error.args and isinstance(error.args[-1], BaseException)):
        error = error.__cause__ or error.args[-1]
    return str(getattr(error, "strerror", None) or error)
