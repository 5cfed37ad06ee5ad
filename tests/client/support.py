"""Leads the requests of the client, and of the artifact store's, to the console in this process."""

from functools import cache
from urllib.parse import urlencode

from django.test import Client

from controllers.client.transport import Transport
from controllers.sdk.gpucloud_artifacts import Console
from dashboard.models import Token

CONSOLE = "https://console.invalid"


@cache
def anonymous():
    """One for all requests, since a client's first one indexes the static files."""
    return Client(enforce_csrf_checks=True)


def _send(_transport, method, path, body, headers):
    kind = headers.get("Content-Type", "")
    answer = anonymous().generic(method, path, body or b"", kind, headers=headers)
    return answer.status_code, answer.content


def _call(store, method, route, body=None, **query):
    given = urlencode({key: value for key, value in query.items() if value is not None})
    headers = {"Authorization": f"Bearer {store._token}", "Content-Type": "application/json"}
    status, answer = _send(None, method, f"{store.ROOT}{route}?{given}", body, headers)
    if status != 200:
        raise store._refusal(status, answer)
    return answer


def serve_in_process(monkeypatch):
    monkeypatch.setattr(Transport, "_send", _send)
    monkeypatch.setattr(Console, "_call", _call)


def use_token_of(user, monkeypatch):
    serve_in_process(monkeypatch)
    monkeypatch.setenv("GPUCLOUD_URL", CONSOLE)
    monkeypatch.setenv("GPUCLOUD_TOKEN", Token(user=user, name="ci").issue())
