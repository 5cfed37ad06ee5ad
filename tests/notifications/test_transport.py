"""Each service's format and each way to fail, against servers on loopback."""

import json
import ssl
import traceback
from base64 import b64encode

import pytest
from msgspec.structs import replace

from controllers.lab.controlplane.pki import CertificateAuthority
from dashboard.notifications import transport
from dashboard.notifications.endpoints import parse_endpoint
from dashboard.notifications.events import Event
from dashboard.notifications.messages import Message
from dashboard.notifications.transport import DeliveryError
from tests.notifications.servers import HANG, HANG_UP, SECRET, TRICKLE, closed_port, mail_server, web_server
from tests.notifications.support import CONSOLE, unsaved_destination
from tests.support.builders import NOW

HOSTILE = "<!channel> <@U1> <at>Bob</at> [x](http://evil.test) *b* \x1b[31m\u202e\0\r\nBcc: eve@evil.test\r\n.\r\n"
FAILURE = Event(
    key="k1", kind="failed", source="uid", at=NOW, title="team/train failed", cause="why", path="/jobs/x/", job="team/x"
)
LINK = f"{CONSOLE}/jobs/x/"


def send(url, service="webhook", *events, to="ada@team.test"):
    transport.send(unsaved_destination(url, service), to, Message("m1", events or [FAILURE], CONSOLE))


def failure(*arguments, **options):
    with pytest.raises(DeliveryError) as raised:
        send(*arguments, **options)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    return str(raised.value), raised.value.final


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue("mock"))
    return context


def test_a_webhook_gets_the_event_with_an_idempotency_key_and_the_urls_login(web):
    send(f"http://bot:p%40ss@{web.address}/in?token={SECRET}")
    [request] = web.received
    assert (request.path, request.headers["Idempotency-Key"]) == (f"/in?token={SECRET}", "m1")
    assert request.headers["Authorization"] == f"Basic {b64encode(b'bot:p@ss').decode()}"
    [event] = request.body["events"]
    assert {"event": "failed", "job": "team/x", "uid": "uid", "cause": "why", "link": LINK}.items() <= event.items()


def test_slack_gets_users_text_only_as_escaped_plain_text(web):
    send(web.url, "slack", replace(FAILURE, title=HOSTILE, cause=HOSTILE + "&" * 5000, owner=HOSTILE))
    body = web.received[0].body
    *texts, link = body.pop("blocks")
    assert {block["text"]["type"] for block in texts} == {"plain_text"}
    assert body["mrkdwn"] is False
    assert "<" not in json.dumps([body, texts])
    assert max(len(block["text"]["text"]) for block in texts) <= 3000
    assert texts[1]["text"]["text"].endswith("&amp;…")
    assert link["elements"][0]["text"] == f"<{LINK}|Open in gpucloud>"


def test_slack_gets_a_header_that_fits_once_escaped_and_a_link_with_its_whole_query(web):
    send(web.url, "slack", replace(FAILURE, title=f"a & {'b' * 145}", path="/?q=Dead&colour=health"))
    header, *_, link = web.received[0].body["blocks"]
    assert link["elements"][0]["text"] == f"<{CONSOLE}/?q=Dead&amp;colour=health|Open in gpucloud>"
    assert header["text"]["text"] == f"a &amp; {'b' * 141}…"


def test_teams_gets_users_text_only_in_runs_and_with_no_mentions(web):
    send(web.url, "teams", replace(FAILURE, cause=HOSTILE))
    card = web.received[0].body["attachments"][0]["content"]
    runs = [run for block in card["body"] for run in block["inlines"]]
    assert {run["type"] for run in runs} == {"TextRun"}
    assert runs[1]["text"].isprintable()
    assert ("entities" in card["msteams"], card["actions"][0]["url"]) == (False, LINK)


def test_a_digest_of_long_texts_fits_every_service(web):
    events = [replace(FAILURE, cause="🔥" * 5000)] * 500
    send(web.url, "teams", *events)
    send(web.url, "slack", *events)
    send(f"http://key@{web.address}", "pagerduty", events[0])
    teams, slack, pagerduty = web.received
    assert int(teams.headers["Content-Length"]) < 28_000
    assert len(slack.body["blocks"]) <= 50
    assert (slack.body["text"], slack.body["blocks"][-2]["text"]["text"]) == ("500 events: failed 500", "and 485 more")
    assert len(pagerduty.body["payload"]["summary"].encode()) <= 1024


def test_pagerduty_resolves_an_alert_by_the_key_that_triggered_it(web):
    fired = Event(key="k1", kind="alert", source="LivenessFrozen", at=NOW, title="frozen", severity="page")
    for event in (fired, replace(fired, key="k2", kind="resolved", resolves="k1")):
        send(f"http://{SECRET}@{web.address}/v2/enqueue", "pagerduty", event)
    trigger, resolve = (each.body for each in web.received)
    assert (trigger["event_action"], trigger["dedup_key"]) == ("trigger", "k1")
    assert trigger["payload"]["severity"] == "critical"
    assert resolve == {"routing_key": SECRET, "event_action": "resolve", "dedup_key": "k1"}
    assert "Authorization" not in web.received[0].headers


def test_users_text_adds_no_header_and_no_recipient_to_a_mail(mail):
    title = f"=?utf-8?q?=0D=0ABcc:_eve@evil.test?= {HOSTILE}"
    send(mail.url, "email", replace(FAILURE, title=title, cause=f"é {HOSTILE}", owner=HOSTILE))
    [got] = mail.received
    assert got.to == ["ada@team.test"]
    assert set(got.message) == {
        *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"),
        *("Content-Type", "Content-Transfer-Encoding", "MIME-Version"),
    }
    assert got.message["Subject"].isprintable()
    assert (got.message["Message-ID"], got.message.get_content_type()) == ("<m1@console.test>", "text/plain")
    assert LINK in got.message.get_content()


@pytest.mark.parametrize(("status", "final"), [(302, True), (404, True), (408, False), (429, False), (503, False)])
def test_only_a_refusal_is_final_and_no_redirect_is_followed(web, status, final):
    web.answers = [status]
    assert failure(web.url) == (f"it answered {status}", final)
    assert len(web.received) == 1


def test_only_a_mail_servers_permanent_refusal_is_final(mail):
    mail.answers = [451, 554]
    assert failure(mail.url, "email") == ("the mail server answered 451", False)
    assert failure(mail.url, "email") == ("the mail server answered 554", True)
    assert failure(mail.url, "email", to="gone@team.test") == ("the mail server answered 550", True)


@pytest.mark.parametrize("service", ["webhook", "email"])
def test_a_server_that_is_down_hangs_up_hangs_or_trickles_is_given_up_for_now(service, web, mail, monkeypatch):
    server = mail if service == "email" else web
    with closed_port() as address:
        assert failure(server.url.replace(server.address, address), service) == ("it refused the connection", False)
    server.answers = [HANG_UP]
    assert failure(server.url, service) == ("it closed the connection", False)
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 0.1)
    for misdeed in (HANG, TRICKLE):
        server.answers = [misdeed] * 2  # one that was given up before it had been read may yet take an answer
        assert failure(server.url, service) == ("it did not answer in time", False)


@pytest.mark.parametrize("scheme", ["https", "smtps", "smtp+starttls"])
def test_nothing_is_sent_over_tls_until_the_certificate_is_trusted(scheme, tls, authority, monkeypatch):
    service = "webhook" if scheme == "https" else "email"
    with (
        web_server(tls) if scheme == "https" else mail_server(**{"tls" if scheme == "smtps" else "starttls": tls}) as to
    ):
        url = f"{scheme}://bot:{SECRET}@{to.address}"
        assert failure(url, service) == ("its certificate is not trusted", False)
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
        send(url, service)
        [got] = to.received
        if service == "email":
            assert (got.login, got.encrypted) == (("bot", SECRET), True)
            assert failure(url.replace(SECRET, f"{SECRET}2"), service) == ("the mail server answered 535", True)


def test_a_password_is_not_sent_to_a_mail_server_that_offers_no_tls(mail):
    error, _ = failure(f"smtp+starttls://bot:{SECRET}@{mail.address}", "email")
    assert (error, mail.received) == ("it does not offer STARTTLS, or takes no login", [])


def test_https_goes_through_the_proxy_of_the_environment(web, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@{web.address}")
    with closed_port() as address:
        failure(f"https://{address}/{SECRET}")
        monkeypatch.setenv("NO_PROXY", address.partition(":")[0])
        assert failure(f"https://{address}/{SECRET}") == ("it refused the connection", False)
    [tunnel] = web.received
    assert (tunnel.path, tunnel.headers["Proxy-Authorization"]) == (address, "Basic bWU6cHc=")


def test_a_url_that_was_saved_under_another_secret_key_is_asked_for_again(web, settings):
    saved = unsaved_destination(web.url)
    settings.SECRET_KEY = "another"
    with pytest.raises(DeliveryError, match="enter it again"):
        transport.send(saved, "", Message("m1", [FAILURE], CONSOLE))


@pytest.mark.parametrize(
    ("service", "url"),
    [
        *(("webhook", f"{scheme}://host.test/{SECRET}") for scheme in ("file", "ftp", "smtp", "slack")),
        *(
            ("slack", f"https://{host}/{SECRET}")
            for host in ("", "a..test", "[x", "host.test:0", f"host.test:{SECRET}")
        ),
        *(("teams", f"https://host.test/{SECRET}{tail}") for tail in (" x", "\r\nHost: x", "é", "x" * 2000)),
        ("webhook", SECRET),
        ("pagerduty", f"https://host.test/{SECRET}"),
        ("email", f"https://host.test/{SECRET}"),
        ("email", f"smtp://bot:{SECRET}@host.test"),
        ("email", f"smtps://host.test/?to={SECRET}"),
    ],
    ids=lambda text: text[:40],
)
def test_a_url_that_we_do_not_support_is_refused_without_being_repeated(service, url):
    with pytest.raises(ValueError, match=r"\.$") as raised:
        parse_endpoint(service, url)
    assert SECRET not in str(raised.value)
