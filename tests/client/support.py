"""Leads the client's requests to the console in this process."""

from django.test import Client

from controllers.client.transport import Transport
from dashboard.models import Token

CONSOLE = "http://127.0.0.1"


def send(_transport, method, path, body, headers):
    kind = headers.get("Content-Type", "")
    answer = Client(enforce_csrf_checks=True).generic(method, path, body or b"", kind, headers=headers)
    return answer.status_code, answer.content


def use_token_of(user, monkeypatch):
    monkeypatch.setattr(Transport, "_send", send)
    monkeypatch.setenv("GPUCLOUD_URL", CONSOLE)
    monkeypatch.setenv("GPUCLOUD_TOKEN", Token(user=user, name="ci").issue())
