"""`gpuctl login` against the console in this process."""

import json
import re
import stat
from datetime import timedelta
from functools import partial

import pytest
from django.test import Client as Browser
from django.utils import timezone

from controllers.cli.login import is_exposed
from controllers.client import device_login
from controllers.client.device_login import GRANT_TYPE, log_in
from controllers.client.logins import Login, store_login
from controllers.client.transport import Transport
from dashboard.auth import device_codes
from dashboard.auth.access import find_token
from dashboard.models import AuditEntry, DeviceCode, LoginFailure, Token, digest
from gpucloud import Client, ClientError, LoginRequired
from tests.client.support import CONSOLE, anonymous, serve_in_process
from tests.console.support import person, program

pytestmark = pytest.mark.django_db
TOKENS = "/admin/dashboard/token/"


def browser_of(user):
    browser = Browser(enforce_csrf_checks=True)
    browser.handler = anonymous().handler
    browser.force_login(user)
    browser.user = user
    return browser


@pytest.fixture
def ada(monkeypatch):
    serve_in_process(monkeypatch)
    return browser_of(person("submitter", "vision"))


def answer(browser, code, verb):
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', browser.get(f"/device/?code={code}").text))
    first, again = (browser.post("/device/", {**form, "answer": verb}, follow=True) for _ in range(2))
    assert first.redirect_chain == again.redirect_chain  # a double click
    return first


@pytest.fixture
def login(ada, offline, monkeypatch):
    """`login(verb)` runs `gpuctl login`, and presses that button."""

    def run(verb="confirm", url=(CONSOLE,)):
        def with_browser(url, show):
            def show_and_answer(page, code):
                show(page, code)
                answer(ada, code, verb)

            return log_in(url, show_and_answer, lambda _: None)

        monkeypatch.setattr(device_login, "log_in", with_browser)
        return offline("login", *url)

    return run


def begin(**options):
    return anonymous().post("/api/v1/device/code", {"host": "<b>lap\0top"}, **options)


def poll(codes):
    said = (
        anonymous().post("/api/v1/device/token", {"grant_type": GRANT_TYPE, "device_code": codes["device_code"]}).json()
    )
    return said.get("error") or said["token_type"]


def test_a_login_is_stored_privately_listed_audited_replaced_and_revoked(ada, login, offline, login_file):
    done = login()
    assert (done.code, done.out.startswith(f"Logged in to {CONSOLE} as {ada.user}, until 20")) == (0, True)
    assert re.search(r"/device/\?code=[A-Z]{4}-[A-Z]{4}\n", done.err)
    assert stat.S_IMODE(login_file.stat().st_mode) == 0o600
    assert Client().whoami() == {"user": ada.user.username, "role": "submitter", "namespace": "vision"}
    first = Token.objects.get()
    assert round((first.expires_at - timezone.now()) / timedelta(days=1)) == 30
    assert first.name in ada.get(TOKENS).text
    shown = offline("config", "-o", "json")
    assert (shown.json["jobs"], shown.json["console"]["user"]) == ("console", ada.user.username)
    assert Client().token not in shown.out + done.out + done.err + str(list(AuditEntry.objects.values()))
    assert offline("artifact", "list", "-o", "json").json == []

    assert login(url=()).code == 0
    assert Token.objects.get().pk != first.pk
    assert offline("logout").out == f"Logged out of {CONSOLE}\n"
    assert not login_file.exists()
    assert not Token.objects.exists()
    assert offline("logout").table == [["You", "are", "not", "logged", "in"]]
    actions = list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))
    assert actions == [*["confirm login", "add token"] * 2, *["revoke token"] * 2]


def test_a_denied_login_stores_nothing(login, login_file):
    denied = login("deny")
    assert (denied.code, denied.err.splitlines()[-1]) == (1, "gpuctl: the login was denied in the browser")
    assert (login_file.exists(), Token.objects.count()) == (False, 0)
    assert AuditEntry.objects.get().action == "deny login"


def test_an_expired_token_says_to_log_in_again_and_an_older_token_never_expires(ada, login, offline):
    login()
    lasting = program(ada.user)
    Token.objects.exclude(expires_at=None).update(expires_at=timezone.now())
    for line in ("jobs", "artifact list"):
        said = f"gpuctl: the token has expired; log in again with `gpuctl login {CONSOLE}`\n"
        assert vars(offline(*line.split())) == {"code": 1, "out": "", "err": said}
    with pytest.raises(LoginRequired):
        Client().whoami()
    assert find_token(f"Bearer {Client().token}") is None
    assert lasting.get("/api/v1/whoami").status_code == 200
    assert {"(expired)", "Never"} == set(re.findall(r"\(expired\)|Never", ada.get(TOKENS).text))
    assert login().code == 0


def test_a_code_is_polled_at_its_pace_and_gives_one_token(ada):
    codes = begin().json()
    stored = str(list(DeviceCode.objects.values()))
    assert not any(each in stored for each in (codes["device_code"], codes["user_code"].replace("-", "")))
    assert [poll(codes), poll(codes)] == ["authorization_pending", "slow_down"]
    assert DeviceCode.objects.get().interval == codes["interval"] + 5
    assert "is confirmed" in answer(ada, codes["user_code"].lower().replace("-", "+"), "confirm").text
    assert browser_of(person("viewer")).get(codes["verification_uri_complete"]).status_code == 404
    assert [poll(codes), poll(codes)] == ["Bearer", "invalid_grant"]


def test_the_client_slows_down_when_told_and_stops_when_the_code_has_expired(ada):
    pauses = []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            DeviceCode.objects.update(expires_at=timezone.now())

    codes = []
    with pytest.raises(ClientError, match="the code expired"):
        log_in(CONSOLE, lambda _, code: codes.append(code), sleep)
    assert pauses == [2, 2, 7]
    assert ada.get(f"/device/?code={codes[0]}").status_code == 404


def test_only_a_person_in_a_browser_confirms_a_code_and_is_told_what_asks(ada):
    codes = begin(REMOTE_ADDR="192.0.2.7").json()
    page, confirm = f"/device/?code={codes['user_code']}", {"code": codes["user_code"], "answer": "confirm"}
    assert anonymous().get(page)["Location"] == f"/login/?next={page.replace('?', '%3F').replace('=', '%3D')}"
    shown = ada.get(page).text
    for words in ("<code>blaptop</code>", "192.0.2.7", "not this browser's", "If somebody sent you", "in vision"):
        assert words in shown
    assert ada.post("/device/", confirm).status_code == 403  # with no CSRF token
    assert program(ada.user).post("/device/", confirm).status_code == 403
    assert poll(codes) == "authorization_pending"


def test_deactivating_a_user_ends_a_login_that_they_had_confirmed(ada):
    codes = begin().json()
    answer(ada, codes["user_code"], "confirm")
    for ada.user.is_active in (False, True):
        ada.user.save()
    assert poll(codes) == "invalid_grant"


def test_guesses_and_waiting_codes_are_limited(ada, monkeypatch):
    monkeypatch.setattr(device_codes, "MOST_PENDING_OF_AN_ADDRESS", 2)
    monkeypatch.setattr(device_codes, "MOST_PENDING", 3)
    monkeypatch.setattr(device_codes, "MOST_WRONG_CODES", 2)
    asked = [begin(REMOTE_ADDR=f"192.0.2.{n}") for n in (1, 1, 1, 2, 3)]
    assert [each.status_code for each in asked] == [200, 200, 429, 200, 429]
    for _ in range(3):
        LoginFailure.objects.create(name=digest(f"device codes of user {ada.user.pk}"), address="a stranger's")
    right = asked[0].json()["user_code"]
    guess = partial(ada.get, "/device/")
    tries = [guess({"code": code}).status_code for code in (right, right, "\0", "BBBB-BBBB", right)]
    assert tries == [200, 200, 404, 404, 429]
    assert browser_of(person("viewer")).get("/device/", {"code": right}).status_code == 200


def test_logging_out_of_a_console_that_fails_deletes_the_login_and_says_that_it_was_not_revoked(
    offline, monkeypatch, login_file
):
    store_login(Login(CONSOLE, "secret", "ada"))
    monkeypatch.setattr(Transport, "_send", lambda *_: (500, json.dumps({"error": "it failed"}).encode()))
    done = offline("logout")
    assert (done.code, "was not revoked: it failed" in done.err, login_file.exists()) == (1, True, False)


def test_plain_http_is_exposed_unless_it_stays_on_this_machine():
    safe = ["http://localhost:8000", "http://127.0.0.2", "http://[::1]:80", "https://gpus.example"]
    exposed = ["http://gpus.example", "http://192.0.2.1", "http://localhost.example"]
    assert [url for url in safe + exposed if is_exposed(url)] == exposed
