"""Which console and token the client uses, and how it speaks to a server that misbehaves."""

import json
import subprocess
import sys
import threading
from argparse import Namespace
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import Mock

import pytest

from controllers.actions.job_states import JobState
from controllers.cli.console import console_for
from controllers.client.logins import Login, store_login
from controllers.client.transport import Transport
from controllers.sdk import gpucloud_artifacts
from gpucloud import Client, ClientError, Conflict, Forbidden, Job, LoginRequired, NotFound, Unavailable

STORED, OTHER = "https://stored.invalid", "https://other.invalid"
DONE = {"target": "team/train", "message": "submitted", "after": {"uid": "1"}, "warnings": []}


@pytest.mark.parametrize(
    ("there_is", "used"),
    [
        ("", None),
        ("kubeconfig", None),
        ("url token", (OTHER, "variable")),
        ("url token kubeconfig", None),
        ("url token flag", None),
        ("login", (STORED, "stored")),
        ("login kubeconfig", (STORED, "stored")),
        ("login token", (STORED, "stored")),
        ("login same-url kubeconfig", (STORED, "stored")),
        ("login same-url token kubeconfig", (STORED, "variable")),
        ("login url token", (OTHER, "variable")),
        ("login url kubeconfig", None),
        ("login flag", None),
        ("login context", None),
    ],
)
def test_flags_come_first_and_a_login_comes_before_a_kubeconfig(there_is, used, offline, monkeypatch, tmp_path):
    given = there_is.split()
    (tmp_path / "kubeconfig").write_text("kind: Config")
    variables = {
        "url": ("GPUCLOUD_URL", OTHER),
        "same-url": ("GPUCLOUD_URL", "https://STORED.invalid:443/"),
        "token": ("GPUCLOUD_TOKEN", "variable"),
        "kubeconfig": ("KUBECONFIG", str(tmp_path / "kubeconfig")),
    }
    for each in variables.keys() & given:
        monkeypatch.setenv(*variables[each])
    if "login" in given:
        store_login(Login(STORED, "stored", "ada"))
    console = console_for(Namespace(kubeconfig="flag" in given, context="context" in given, namespace=None))
    assert (console and (console.url, console.token)) == used


def test_with_no_way_to_a_cluster_a_job_command_names_both(offline):
    said = offline("jobs").err
    assert ("--kubeconfig" in said, "gpuctl login URL" in said) == (True, True)


def test_a_token_is_never_paired_with_another_address(monkeypatch):
    store_login(Login(STORED, "stored", "ada"))
    monkeypatch.setenv("GPUCLOUD_URL", OTHER)
    with pytest.raises(LoginRequired, match=f"gpuctl login {OTHER}"):
        Client()
    monkeypatch.setenv("GPUCLOUD_TOKEN", "variable")
    for url in (STORED.replace("https", "http"), f"{STORED}:8443", f"{STORED}/other"):
        with pytest.raises(LoginRequired):
            Client(url)
    assert Client(STORED).token == "stored"


@pytest.mark.parametrize("text", [b"", b"[]", b'{"url": 1}', b"\xff"])
def test_a_damaged_login_is_named_and_logging_out_clears_it(text, login_file, offline):
    login_file.parent.mkdir()
    login_file.write_bytes(text)
    assert offline("jobs").err == f"gpuctl: {login_file} is damaged; run `gpuctl login URL` or `gpuctl logout`\n"
    assert (offline("logout").code, login_file.exists()) == (0, False)


@pytest.mark.parametrize("url", ["ftp://a.invalid", "http://", "http://a.invalid:port", "http://me:pw@a.invalid"])
def test_a_bad_address_is_a_bad_command_line(offline, url):
    refused = offline("login", url)
    assert (refused.code, "must be like https://HOST[:PORT]" in refused.err) == (2, True)


def test_a_bad_address_in_the_environment_is_named(offline, monkeypatch):
    monkeypatch.setenv("GPUCLOUD_URL", "console.invalid")
    monkeypatch.setenv("GPUCLOUD_TOKEN", "token")
    assert offline("jobs").err == "gpuctl: GPUCLOUD_URL must be like https://HOST[:PORT], not 'console.invalid'\n"


@pytest.mark.parametrize(
    ("url", "failure", "ending"),
    [
        (f"{OTHER}/jobs/", ClientError("not one", 404), f"give only {OTHER}"),
        ("http://other.invalid", ClientError("not one", 301), f"not one; try {OTHER}"),
        (OTHER, Unavailable("[SSL: WRONG_VERSION_NUMBER]", 503), "give http://other.invalid"),
        (OTHER, Unavailable("The handshake operation timed out", 503), "give http://other.invalid"),
        (OTHER, Unavailable("[SSL: CERTIFICATE_VERIFY_FAILED]", 503), "SSL_CERT_FILE to that authority's certificate"),
        (f"{OTHER}/jobs", Unavailable("Connection refused", 503), "gpuctl: Connection refused"),
    ],
)
def test_a_login_at_a_mistaken_address_says_what_to_try(offline, monkeypatch, url, failure, ending):
    monkeypatch.setattr(Transport, "post_form", Mock(side_effect=failure))
    refused = offline("login", url)
    assert (refused.code, refused.err.endswith(f"{ending}\n")) == (1, True), refused


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("exec train ls -l", "ls -l; put -- before the command to run"),
        ("run try --image x python train.py", "python train.py; put -- before the command to run"),
        ("run try --image x --gups 8", "--gups 8"),
        ("cancel a b", "b"),
    ],
)
def test_a_command_that_lacks_its_two_dashes_is_told_so(offline, line, ending):
    refused = offline(*line.split())
    assert (refused.code, refused.err.splitlines()[-1]) == (2, f"gpuctl: error: unrecognized arguments: {ending}")


@pytest.fixture
def scripted():
    """`scripted(*answers)` is a client of a server that gives these statuses and bodies. None hangs up."""
    script, requests = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append((self.headers["Idempotency-Key"], self.command == "POST" and json.loads(body)))
            if answer := script.pop(0):
                self.send_response(answer[0])
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(json.dumps(answer[1]).encode())

        do_PUT = do_POST

        def log_message(self, *_):
            pass

    def connect(*answers):
        script[:] = answers
        client = Client(f"http://127.0.0.1:{server.server_port}", "token", namespace="team")
        client.api, client.requests = Transport(client.url, "token", pauses=(0, 0)), requests
        return client

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield connect
        server.shutdown()


def test_a_submission_whose_answer_is_lost_is_sent_again_under_the_same_key(scripted):
    client = scripted(None, (502, "Bad Gateway"), (201, DONE), (201, DONE))
    outcomes = [client.submit("train", image="x", max_restarts=0, args=[date(2026, 1, 2)]) for _ in range(2)]
    assert (outcomes[0].key, outcomes[0].uid) == ("team/train", "1")
    keys = [key for key, _ in client.requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert client.requests[0][1]["spec"] == {"image": "x", "maxRestarts": 0, "args": ["2026-01-02"]}


@pytest.mark.parametrize(
    ("answers", "kind", "words"),
    [
        ([(403, {"error": "not yours"})], Forbidden, "not yours"),
        ([(404, {"error": "no such job"})], NotFound, "no such job"),
        ([(409, {"error": "it has ended"})], Conflict, "it has ended"),
        ([(404, {"error": "no route", "code": "NoRoute"})], ClientError, "may be older"),
        ([(404, "a proxy's page")], ClientError, "does not answer as"),
        ([(307, "")], ClientError, "HTTP status 307"),
        ([None] * 3, Unavailable, "cannot reach http://127.0.0.1:.*: Remote end closed"),
    ],
)
def test_each_failure_has_its_own_exception_and_no_redirect_is_followed(scripted, answers, kind, words):
    client = scripted(*answers)
    with pytest.raises(ClientError, match=words) as raised:
        client.cancel("train")
    assert (raised.type, len(client.requests)) == (kind, len(answers))


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        ((401, {"error": "the token has expired"}), LoginRequired, "has expired; log in again with `gpuctl login http"),
        (None, Unavailable, "cannot reach"),
    ],
)
def test_an_upload_that_is_cut_short_raises_what_any_request_would(
    scripted, monkeypatch, tmp_path, answer, kind, words
):
    monkeypatch.setattr(gpucloud_artifacts, "PAUSES", ())
    (tmp_path / "train.py").touch()
    with pytest.raises(kind, match=words):
        scripted((200, {}), (200, {"missing": [0]}), answer).upload_code(tmp_path)


def test_an_upload_that_fails_on_one_thread_sends_no_further_chunk_on_another(monkeypatch):
    def call(_method, route, *_, **__):
        if route.endswith("/chunks/0"):
            sending.wait()
            raise KeyboardInterrupt
        if "/chunks/" in route:
            sent.append(route.rpartition("/")[2])
            sending.set()
            stops[0].wait()
        return b'{"missing": [0, 1, 2, 3]}'

    def in_lanes(work, items, stop):
        stops.append(stop)
        return run_in_lanes(work, items, stop)

    store, sending, sent, stops = gpucloud_artifacts.Store(OTHER, "token"), threading.Event(), [], []
    run_in_lanes = gpucloud_artifacts._in_lanes
    monkeypatch.setattr(store, "_call", call)
    monkeypatch.setattr(gpucloud_artifacts, "_in_lanes", in_lanes)
    monkeypatch.setattr(gpucloud_artifacts, "ASK_CHUNKS", 2)
    with pytest.raises(KeyboardInterrupt):
        store.push_chunks([gpucloud_artifacts.Chunk(str(n), 1, n, n) for n in range(4)], lambda _: b"x", "tag")
    assert sent == ["2"]


def test_the_client_knows_which_states_are_final():
    assert [Job("", "", state, "", {}).ended for state in JobState] == [state.ended for state in JobState]


def test_importing_the_client_loads_nothing_heavy():
    code = "import gpucloud, sys; print({'django', 'kubernetes', 'numpy', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
