"""What the private copies of the `kubernetes` package's modules put off importing still works when it is needed."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from controllers.kube.credentials import load_credentials


def id_token(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    return f"header.{claims}.signature"


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"token_endpoint": f"http://127.0.0.1:{self.server.server_port}/token"})

    def do_POST(self):
        assert b"refresh_token=good" in self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, {"access_token": "unused", "id_token": "renewed", "refresh_token": "next"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    monkeypatch.setenv("no_proxy", "*")

    def write(token):
        issuer = f"http://127.0.0.1:{server.server_port}"
        oidc = {"idp-issuer-url": issuer, "client-id": "a", "client-secret": "b", "refresh-token": "good"}
        config = {
            "current-context": "one",
            "contexts": [{"name": "one", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": issuer}}],
            "users": [{"name": "u", "user": {"auth-provider": {"name": "oidc", "config": oidc | {"id-token": token}}}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return str(tmp_path / "config")

    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield write
        server.shutdown()


def test_an_oidc_token_is_refreshed_only_once_it_has_expired(kubeconfig):
    assert load_credentials(kubeconfig(id_token(2**33))).headers == [("Authorization", f"Bearer {id_token(2**33)}")]
    assert load_credentials(kubeconfig(id_token(1))).headers == [("Authorization", "Bearer renewed")]
