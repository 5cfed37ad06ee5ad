"""Destinations, deliveries and subscriptions in the admin, the API and gpuctl."""

import json
import time

import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from controllers.cli.main import main
from dashboard.models import AuditEntry, Delivery, Destination, Subscription
from dashboard.notifications import changes
from tests.client.support import use_token_of
from tests.console.support import person, post, program
from tests.notifications.servers import SECRET
from tests.notifications.support import CONSOLE, LOG_LINE, Worker, destination, failed, titles

pytestmark = pytest.mark.django_db
DESTINATIONS, DELIVERIES, MINE = (f"/admin/dashboard/{kind}/" for kind in ("destination", "delivery", "subscription"))
URL = f"https://hooks.test/{SECRET}"


def browser(role, *namespaces):
    client = Client()
    client.user = person(role, *namespaces)
    client.force_login(client.user)
    return client


def form(**changed):
    usual = {"name": "chat", "service": "webhook", "url": URL, "console_url": CONSOLE, "namespaces": "team"}
    fields = {**usual, "enabled": "on", "tells_owners": "on", **changed}
    return {name: value for name, value in fields.items() if value is not None}


@pytest.fixture
def operator():
    return browser("operator")


@pytest.fixture
def worker_at_hand(monkeypatch):
    """A worker sends what is due while the console waits for a test message."""
    wait = changes.await_tests

    def send_and_wait(queued):
        Worker(now=time.time()).run()
        return wait(queued)

    monkeypatch.setattr(changes, "await_tests", send_and_wait)


@pytest.fixture
def gpuctl(monkeypatch, capsys):
    """`gpuctl(user, ...)` runs a command against the console in this process, and gives its status and its output."""

    def run(user, *arguments):
        use_token_of(user, monkeypatch)
        status = main(arguments)
        return status, "".join(capsys.readouterr())

    return run


def test_a_destination_is_audited_and_its_url_is_never_shown_or_stored_in_the_clear(operator):
    pages = [operator.post(f"{DESTINATIONS}add/", form(namespaces="not valid!"))]
    pages.append(operator.post(f"{DESTINATIONS}add/", form(), follow=True))
    change = f"{DESTINATIONS}{Destination.objects.get().pk}/change/"
    operator.post(change, form(url="", log_text="on"))
    assert Destination.objects.get().read_url() == URL
    operator.post(change, form(url=f"{URL}2", log_text="on"))
    pages += [operator.get(path) for path in (change, DESTINATIONS, MINE, "/api/v1/notifications/destinations")]
    stored = [list(model.objects.values()) for model in (Destination, LogEntry)]
    operator.post(change.replace("change", "delete"), {"post": "yes"})

    entries = list(AuditEntry.objects.order_by("pk").values())
    assert [each["action"].split()[0] for each in entries] == ["add", "change", "change", "delete"]
    assert (entries[1]["before"]["logText"], entries[1]["after"]["logText"]) == (False, True)
    assert [each["after"]["url"] for each in entries[:3]] == ["set", "set", "changed"]
    assert {page.status_code for page in pages} == {200}
    assert SECRET not in str([entries, stored, [page.text for page in pages]])


@pytest.mark.parametrize(
    ("changed", "field"),
    [
        ({"url": ""}, "url"),
        ({"url": f"file:///{SECRET}"}, "url"),
        ({"service": "pigeon"}, "service"),
        ({"namespaces": ""}, "namespaces"),
        ({"tells_owners": None}, "events"),
        ({"events": ["exploded"]}, "events"),
        ({"console_url": "javascript:alert(1)"}, "console_url"),
        ({"recipients": "ada@team.test"}, "recipients"),
        ({"service": "email", "url": "smtp://mail.test"}, "sender"),
        ({"service": "email", "url": "smtp://mail.test", "sender": "a@team.test", "alerts": ["page"]}, "recipients"),
        ({"service": "email", "url": "smtp://mail.test", "sender": "a@team.test", "recipients": "ada"}, "recipients"),
    ],
)
def test_a_destination_that_could_not_work_is_refused_at_the_field_at_fault(operator, changed, field):
    page = operator.post(f"{DESTINATIONS}add/", form(**changed))
    assert list(page.context["adminform"].form.errors) == [field]
    assert SECRET not in page.text


def test_a_saved_url_is_not_carried_over_to_another_service(operator):
    page = operator.post(f"{DESTINATIONS}{destination(URL).pk}/change/", form(url="", service="slack"))
    assert "Enter the URL for Slack." in page.text


def test_a_channel_does_not_become_a_mail_server_nor_the_reverse_since_its_deliveries_would_not_fit(operator):
    as_mail = form(name="hook", service="email", url="smtp://mail.test", sender="a@team.test")
    for saved, posted in ((destination(URL), as_mail), (destination("smtp://mail.test", "email", "chat"), form())):
        page = operator.post(f"{DESTINATIONS}{saved.pk}/change/", posted)
        assert page.status_code == 200
        assert list(page.context["adminform"].form.errors) == ["service"]


def test_a_token_cannot_send_anything_anywhere_new():
    token = program(person("superuser"))
    paths = (f"{DESTINATIONS}add/", f"{DESTINATIONS}{destination(URL).pk}/change/")
    assert [token.post(path, form()).status_code for path in paths] == [403, 403]


def test_turning_a_destination_off_drops_what_waits_and_on_again_begins_afresh(operator, web):
    hook = destination(web.url, alerts=["page"])
    Worker(failed(), leading=False).record()
    Destination.objects.update(alerts_since=hook.jobs_since)
    operator.post(f"{DESTINATIONS}{hook.pk}/change/", form(url="", alerts=["page"], enabled=None))
    assert list(Delivery.objects.values_list("state", "error")) == [("failed", "it was turned off")]
    assert post(operator, "notifications/destinations/chat/test").status_code == 409
    operator.post(f"{DESTINATIONS}{hook.pk}/change/", form(url="", alerts=["page"]))
    again = Destination.objects.get()
    assert (again.jobs_since != hook.jobs_since, again.alerts_since) == (True, None)
    assert operator.get("/api/v1/notifications/destinations").json()["destinations"][0]["state"] == "Unused"


def test_a_test_message_is_tried_once_and_its_result_is_shown(operator, web, worker_at_hand):
    web.answers = [503]
    page = operator.post(f"{DESTINATIONS}add/", form(url=web.url, _test="1"), follow=True)
    assert "The test message to chat failed: it answered 503." in page.text
    assert "Failing" in page.text
    page = operator.post(
        DESTINATIONS, {"action": "send_test", "_selected_action": Destination.objects.get().pk}, follow=True
    )
    assert "The test message to chat was accepted." in page.text
    assert "Working" in page.text
    assert titles(web) == ["A test of the destination chat"] * 2
    assert AuditEntry.objects.filter(action="test destination").count() == 2


def test_a_test_that_no_worker_takes_is_not_reported_as_sent(operator, monkeypatch):
    monkeypatch.setattr(changes, "TEST_SECONDS", 0)
    destination(URL)
    answer = post(operator, "notifications/destinations/hook/test").json()
    assert (answer["sent"], "still waiting" in answer["message"]) == (False, True)


def test_a_mail_server_with_no_recipients_is_tested_on_the_operators_own_address(operator, mail, worker_at_hand):
    destination(mail.url, "email")
    assert post(operator, "notifications/destinations/hook/test").status_code == 409
    operator.user.email = "op@team.test"
    operator.user.save()
    assert post(operator, "notifications/destinations/hook/test").json()["sent"]
    assert [each.to for each in mail.received] == [["op@team.test"]]


def test_a_failure_is_seen_by_the_owner_and_only_an_operator_sends_it_again(operator, web, mail):
    owner = browser("submitter", "team")
    hook = destination(web.url, log_text=True)
    destination(mail.url, "email", "mail", recipients="lead@team.test", events=["failed"])
    web.answers = [403]
    worker = Worker(failed(owner=owner.user.username))
    worker.run()
    for path in (
        MINE,
        DELIVERIES,
        f"{DELIVERIES}?destination__id__exact={hook.pk}",
        "/api/v1/notifications/deliveries",
    ):
        text = owner.get(path).text
        assert ("it answered 403" in text, LOG_LINE in text, "lead@team.test" in text) == (True, False, False)
    assert "lead@team.test" in operator.get(DELIVERIES).text

    again = {"action": "send_again", "_selected_action": list(Delivery.objects.values_list("pk", flat=True))}
    owner.post(DELIVERIES, again)
    assert not Delivery.objects.filter(state="waiting").exists()
    operator.post(DELIVERIES, again)
    worker.run()
    assert (len(web.received), len(mail.received), AuditEntry.objects.get().action) == (2, 1, "send again")


def test_the_deliveries_cannot_be_filtered_by_what_they_do_not_show():
    viewer = browser("viewer")
    for lookup in ("event__content__cause_with_log__contains", "destination__encrypted_url__startswith"):
        assert viewer.get(DELIVERIES, {lookup: "x"}).status_code == 400


@pytest.mark.parametrize(
    ("path", "field"),
    [(DELIVERIES, "message_id"), ("/admin/dashboard/auditentry/", "target"), ("/admin/auth/user/", "username")],
)
def test_a_filter_that_postgresql_could_not_take_is_refused(admin_client, path, field):
    assert [admin_client.get(path, {field: value}).status_code for value in ("a", "\0")] == [200, 400]


def test_a_digest_links_to_the_list_of_its_events(web):
    destination(web.url)
    worker = Worker(failed("alone"))
    worker.run()
    for n in range(6):
        worker.jobs.put(failed(f"job-{n}"))
    worker.run()
    page = browser("viewer").get(web.received[1].body["link"].removeprefix(CONSOLE))
    assert sorted(str(each.event) for each in page.context["cl"].result_list) == [
        f"team/job-{n} failed" for n in range(6)
    ]


def test_a_person_chooses_their_events_on_the_page_or_with_gpuctl(gpuctl):
    ada = browser("submitter", "team")
    destination(URL, "slack", "chat")
    destination(URL, name="theirs", namespaces="other")
    shown = json.loads(gpuctl(ada.user, "notifications", "-o", "json")[1])
    assert (shown["events"], [each["name"] for each in shown["destinations"]]) == (["failed", "stalled"], ["chat"])
    ada.post(MINE, {"events": ["succeeded", "failed"]})
    assert ["succeeded", "yes", "chat"] in map(str.split, gpuctl(ada.user, "notifications")[1].splitlines())
    status, output = gpuctl(ada.user, "notifications", "--events", "failed,exploded")
    assert (status, "'stalled'" in output, Subscription.objects.get().events) == (1, True, ["failed", "succeeded"])
    assert output.startswith("gpuctl: events: ")
    assert gpuctl(ada.user, "notifications", "--events", "none")[0] == 0
    assert [each.after["events"] for each in AuditEntry.objects.all()] == [[], ["failed", "succeeded"]]


def test_gpuctl_tests_a_destination_and_lists_what_failed(gpuctl, web, worker_at_hand):
    operator = person("operator")
    destination(web.url)
    assert gpuctl(operator, "destinations", "--test", "hook") == (0, "the test message to hook was accepted\n")
    web.answers = [410]
    assert gpuctl(operator, "destinations", "--test", "hook") == (
        1,
        "gpuctl: the test message to hook failed: it answered 410\n",
    )
    assert " ".join(gpuctl(operator, "destinations")[1].split()).endswith("hook webhook team Failing 0 it answered 410")
    [row] = json.loads(gpuctl(operator, "deliveries", "--state", "failed", "-o", "json")[1])
    assert (row["event"], row["tries"]) == ("test", 1)
    assert "it answered 410" in gpuctl(operator, "deliveries", "--destination", "hook")[1]
