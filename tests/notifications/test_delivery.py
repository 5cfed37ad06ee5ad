"""From a change in a worker's cache to a message at a server, through the outbox."""

import sys

import pytest
from django.contrib.auth.models import User
from django.db import OperationalError, connection

from controllers.health.diagnosis.alerts import Alert, dead_node
from controllers.health.repair.active_alerts import FiringAlerts
from controllers.jobs.status import AttemptEnd, EndReason
from dashboard.core.database import IDLE_SECONDS
from dashboard.models import Access, Delivery, Destination, OutboxEvent, Subscription
from dashboard.notifications import notifier, sender, transport, watchers
from dashboard.notifications.batching import DIGEST_SECONDS
from dashboard.notifications.job_events import LONG_STALL_SECONDS, STALL_SECONDS
from tests.notifications.servers import HANG, HANG_UP, SECRET, web_server
from tests.notifications.support import (
    CONSOLE,
    LOG_LINE,
    Worker,
    database_away,
    destination,
    ended,
    failed,
    moment,
    owned,
    restarted,
    stalled,
    titles,
)
from tests.support.builders import NOW
from tests.support.waiting import until

pytestmark = pytest.mark.django_db
DAY = 86400


def user(name="ada", namespaces="team", **fields):
    made = User.objects.create_user(name, **{"email": f"{name}@team.test", **fields})
    Access.objects.create(user=made, role="submitter", namespaces=namespaces)
    return made


def states():
    return list(Delivery.objects.order_by("pk").values_list("state", "error"))


@pytest.fixture
def alerts(monkeypatch):
    firing = []
    monkeypatch.setattr(FiringAlerts, "at", lambda *_: list(firing))
    return firing


def test_a_run_that_dies_at_night_gives_its_owner_one_message(mail):
    user()
    destination(mail.url, "email", recipients="ADA@team.test", events=["failed"])
    worker, job = Worker(), owned()
    for _ in range(3):
        worker.jobs.put(job := restarted(job, worker.now))
        worker.run(after=600)
    worker.jobs.put(ended(job, at=worker.now))
    worker.run()
    worker.run(after=DAY)
    [got] = mail.received
    assert got.message["Subject"] == "[gpucloud] team/train failed after 4 attempts"
    text = got.message.get_content()
    assert "worker 11 on a1 exited with code 1" in text
    assert f"{CONSOLE}/jobs/team/train/?uid=uid-train" in text


def test_an_owner_whom_several_mail_servers_reach_is_mailed_once_and_with_the_log_if_one_allows_it(mail):
    user()
    destination(mail.url, "email", "all", namespaces="*")
    destination(mail.url, "email", "team", log_text=True)
    worker = Worker(failed("a"))
    worker.run()
    destination(mail.url, "email", "leads", recipients="ADA@team.test", events=["failed"])
    worker.jobs.put(failed("b"))
    worker.run()
    got = [(each.to, LOG_LINE in each.message.get_content()) for each in mail.received]
    assert got == [(["ada@team.test"], True), (["ADA@team.test"], False)]


def test_a_team_gets_only_its_own_jobs_and_an_owner_only_what_they_chose(web):
    Subscription.objects.create(user=user(), events=["succeeded"])
    destination(web.url, name="others", namespaces="other", events=["failed"])
    destination(web.url, name="off", enabled=False, events=["failed"])
    destination(web.url, name="impersonal", tells_owners=False, events=["preempted"])
    destination(web.url, namespaces="*")
    done = AttemptEnd(EndReason.SUCCEEDED, "every worker has finished")
    Worker(failed("a"), ended(owned("b"), done), failed("c", owner="bob"), ended(owned("d", "bob"), done)).run()
    assert titles(web) == ["team/b succeeded", "team/c failed"]


def test_an_owner_is_found_by_address_and_mailed_only_while_active(mail):
    user()
    user("bob", is_active=False)
    user("cy@team.test", email="")
    user("dee", email="dee@team.test\r\nBcc: eve@evil.test")
    destination(mail.url, "email")
    owners = ("Ada@team.test", "bob", "cy@team.test", "dee", "eve@evil.test", "\0")
    Worker(*(failed(f"job-{n}", owner=owner) for n, owner in enumerate(owners))).run()
    assert [each.to for each in mail.received] == [["ada@team.test"], ["cy@team.test"]]


def test_a_closed_account_does_not_hide_an_open_one_with_the_same_address(mail):
    user("ada-before-sso", email="ada@team.test", is_active=False)
    user()
    destination(mail.url, "email")
    Worker(failed(owner="ada@team.test")).run()
    assert [each.to for each in mail.received] == [["ada@team.test"]]


def test_log_text_goes_only_where_it_is_allowed_and_to_an_owner_who_may_read_it(web, mail):
    user()
    user("bob", namespaces="other")
    destination(web.url)
    destination(mail.url, "email", "mail", log_text=True)
    Worker(failed("a"), failed("b", owner="bob")).run()
    assert [LOG_LINE in each.message.get_content() for each in mail.received] == [True, False]
    assert [LOG_LINE in str(each.body) for each in web.received] == [False, False]
    assert [LOG_LINE in str(each.content) for each in OutboxEvent.objects.order_by("pk")] == [True, False]


def test_log_text_that_is_forbidden_while_a_message_waits_is_left_out(web):
    destination(web.url, log_text=True)
    worker = Worker(failed())
    worker.record()
    Destination.objects.update(log_text=False)
    worker.run()
    assert [LOG_LINE in str(each.body) for each in web.received] == [False]


@pytest.mark.parametrize(
    ("model", "change", "still_quoted"),
    [
        (Access, {"namespaces": "other"}, ["lead@team.test"]),
        (User, {"is_active": False}, ["lead@team.test"]),
        (User, {"email": "ada@elsewhere.test"}, ["lead@team.test"]),
        (Destination, {"recipients": "new-lead@team.test"}, ["ada@team.test"]),
        (Destination, {"namespaces": "other"}, []),
    ],
)
def test_whoever_loses_the_right_to_a_log_while_a_mail_waits_gets_none_of_it(mail, model, change, still_quoted):
    user()
    destination(mail.url, "email", recipients="lead@team.test", events=["failed"], log_text=True)
    worker = Worker(failed())
    worker.record()
    model.objects.update(**change)
    worker.run()
    assert len(mail.received) == 2
    assert [each.to[0] for each in mail.received if LOG_LINE in each.message.get_content()] == still_quoted


def test_with_no_destination_a_worker_only_looks_for_one_now_and_then(django_assert_num_queries):
    worker = Worker(failed())
    worker.record()
    with django_assert_num_queries(0):
        worker.jobs.put(failed("other"))
        worker.record(after=2)
    with django_assert_num_queries(1):
        worker.record(after=10)
    assert not OutboxEvent.objects.exists()


def test_turning_it_on_sends_nothing_about_the_past_and_misses_nothing_since(web):
    worker = Worker(failed("old", at=NOW - 1), stalled(owned("stuck"), NOW - 1))
    worker.run()
    destination(web.url)
    worker.jobs.put(failed("new", at=NOW + 1))
    worker.run(after=STALL_SECONDS)
    assert titles(web) == ["team/new failed"]


def test_a_second_destination_or_a_wider_choice_brings_back_nothing(web):
    destination(web.url, namespaces="other")
    job = failed()
    Worker(job).run()
    Destination.objects.update(namespaces="*")
    destination(web.url, name="second", jobs_since=moment(NOW + 1))
    Worker(job, now=NOW + 2).run()
    assert web.received == []


def test_workers_side_by_side_and_one_after_another_send_an_event_once_even_after_it_is_forgotten(web):
    destination(web.url)
    for now in (NOW, NOW, NOW + 6 * DAY, NOW + 15 * DAY, NOW + 15 * DAY):
        Worker(failed(), now=now).run()
    assert (titles(web), OutboxEvent.objects.count()) == (["team/train failed"], 0)


def test_a_job_that_ends_and_is_deleted_while_the_database_is_away_is_reported_afterwards(web):
    destination(web.url)
    old, job = Worker(), failed()
    old.run()
    new = Worker()
    for worker in (old, new):
        worker.jobs.put(job)
        worker.jobs.remove(job.key)
        with database_away(), pytest.raises(OperationalError):
            worker.notifier.record()
    new.run(after=3600)
    assert titles(web) == ["team/train failed"]
    old.run(after=3600)
    assert len(web.received) == 1


def test_a_long_outage_costs_bounded_memory_and_only_the_events_of_deleted_jobs(web, monkeypatch, caplog):
    monkeypatch.setattr(notifier, "MOST_PENDING", 1)
    monkeypatch.setattr(watchers, "MOST_CHANGED", 3)
    destination(web.url)
    worker = Worker()
    worker.run()
    for name in "abcde":
        worker.jobs.put(failed(name))
        if name in "bd":
            worker.jobs.remove(f"team/{name}")
        with database_away(), pytest.raises(OperationalError):
            worker.notifier.record()
    worker.run()
    assert titles(web) == [f"team/{name} failed" for name in "abce"]
    assert "the last events of team/d may not be reported" in caplog.text


def test_a_stall_is_reported_once_whoever_times_it_and_the_next_only_if_it_lasts(web):
    destination(web.url)
    worker = Worker(stalled(owned()))
    worker.run()
    assert web.received == []
    worker.run(after=STALL_SECONDS)
    assert titles(web) == ["team/train has stalled"]
    Worker(stalled(owned(), NOW + 0.3), now=NOW + DAY).run()
    again = Worker(stalled(restarted(owned()), NOW + 3600), now=NOW + 3600)
    again.run(after=LONG_STALL_SECONDS - 1)
    assert len(web.received) == 1
    again.run(after=1)
    assert len(web.received) == 2


def test_a_retry_is_the_same_message_and_nothing_overtakes_it(web, caplog):
    destination(web.url)
    web.answers = [HANG_UP, 429]
    worker = Worker(failed("a"))
    worker.run()
    assert states() == [("waiting", "it closed the connection")]
    worker.jobs.put(failed("b"))
    for after, tries in ((9, 1), (1, 2), (119, 2), (1, 4)):
        worker.run(after)
        assert len(web.received) == tries
    *tries, other = ((each.headers["Idempotency-Key"], each.body) for each in web.received)
    assert tries == [tries[0]] * 3
    assert other[0] != tries[0][0]
    assert states() == [("sent", "")] * 2
    assert "cannot notify the destination hook: it answered 429" in caplog.text
    assert SECRET not in caplog.text


def test_a_refusal_fails_at_once_and_an_outage_after_a_day(web):
    destination(web.url)
    web.answers = [404, 500]
    worker = Worker(failed("a"), failed("b"), failed("c"))
    worker.run()
    worker.run(after=DAY + 1)
    never = "it waited for a day, and was never tried"
    assert states() == [("failed", "it answered 404"), ("failed", "it answered 500"), ("failed", never)]


def test_a_message_under_way_is_left_alone_until_its_sender_must_have_died(web, monkeypatch):
    hook = destination(web.url)
    worker = Worker(failed())
    worker.record()
    with monkeypatch.context() as patch:
        patch.setattr(sender.Sender, "_note", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            worker.sender(hook).send_next()
    successor = Worker(failed())
    successor.run(after=sender.CLAIM.total_seconds() - 1)
    assert len(web.received) == 1
    successor.run(after=1)
    first, second = web.received
    assert first.body == second.body


def test_of_two_senders_that_choose_the_same_message_one_sends_it(web, monkeypatch):
    hook = destination(web.url)
    worker = Worker(failed())
    worker.record()
    choose = sender.batching.next_batch

    def overtaken(*arguments):
        monkeypatch.setattr(sender.batching, "next_batch", choose)
        assert worker.sender(hook).send_next()
        return choose(*arguments)

    monkeypatch.setattr(sender.batching, "next_batch", overtaken)
    assert not worker.sender(hook).send_next()
    assert len(web.received) == 1


@pytest.mark.django_db(transaction=True)
def test_postgresql_ends_the_transaction_of_a_worker_that_vanishes_with_an_event_or_a_claim(web):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite's locks go with their process")
    destination(web.url)
    limits = []

    def note_limit(execute, sql, *arguments):
        if connection.in_atomic_block and sql.startswith(("INSERT", "UPDATE")):
            limits.append(connection.connection.execute("SHOW idle_in_transaction_session_timeout").fetchone()[0])
        return execute(sql, *arguments)

    with connection.execute_wrapper(note_limit):
        Worker(failed()).run()
    assert set(limits) == {f"{IDLE_SECONDS}s"}


@pytest.mark.django_db(transaction=True)
def test_a_message_is_not_repeated_because_the_database_went_away_as_it_was_sent(web, monkeypatch):
    monkeypatch.setattr(sender, "DATABASE_RETRY_SECONDS", 0)
    destination(web.url)
    worker, failures = Worker(failed()), [True] * 3
    with database_away(lambda: web.received and failures and failures.pop()):
        worker.run()
    worker.run(after=3600)
    assert (len(web.received), states(), failures) == (1, [("sent", "")], [])


@pytest.mark.django_db(transaction=True)
def test_a_destination_that_hangs_delays_no_other(web, monkeypatch):
    monkeypatch.setattr(notifier, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(notifier, "STOP_SECONDS", 60)
    monkeypatch.setattr(sender, "DATABASE_RETRY_SECONDS", 0.02)
    monkeypatch.setattr(transport, "TIMEOUT_SECONDS", 600)
    with web_server() as slow:
        slow.answers = [HANG]
        destination(slow.url, name="slow")
        destination(web.url)
        worker = Worker(failed("a"))
        worker.notifier.start()
        try:
            until(lambda: slow.received)
            worker.jobs.put(failed("b"))
            until(lambda: len(web.received) == 2)
            assert titles(slow) == ["team/a failed"]
            slow.released.set()
            until(lambda: len(slow.received) == 2)
        finally:
            worker.notifier.stop()


def test_a_storm_becomes_digests_that_lose_no_event(web):
    destination(web.url)
    worker = Worker(*(failed(f"job-{n}") for n in range(40)))
    worker.run()
    for n in range(40, 43):
        worker.jobs.put(failed(f"job-{n}"))
        worker.run(after=10)
    assert titles(web) == ["40 events: failed 40"]
    worker.run(after=DIGEST_SECONDS)
    jobs = [event["job"] for each in web.received for event in each.body["events"]]
    assert (len(web.received), jobs) == (2, [f"team/job-{n}" for n in range(43)])


def test_a_backlog_of_other_mail_holds_back_no_page_no_full_digest_and_no_other_mailbox(alerts, monkeypatch):
    sent = []
    monkeypatch.setattr(transport, "send", lambda _, to, message: sent.append((to, message.title)))
    monkeypatch.setattr(sender.batching, "DIGEST_EVENTS", 6)
    user()
    leads = ("a@team.test", "b@team.test")
    destination("smtp://mail.test", "email", recipients=",".join(leads), events=["failed"], alerts=["page"])
    worker = Worker(*(failed(f"job-{n}", owner="") for n in range(17)))
    worker.run()
    worker.jobs.put(failed(at=NOW + 1))
    alerts.append(Alert("LivenessFrozen", "page", "frozen", "", "/"))
    worker.run(after=1)
    to_each = [*["6 events: failed 6"] * 3, "frozen"]
    expected = [("ada@team.test", "team/train failed"), *((lead, title) for lead in leads for title in to_each)]
    assert sorted(sent) == sorted(expected)


def test_one_mailbox_that_is_gone_costs_the_others_nothing(mail):
    destination(mail.url, "email", recipients="gone@team.test, lead@team.test", events=["failed"])
    Worker(failed()).run()
    assert [each.to for each in mail.received] == [["lead@team.test"]]
    assert states() == [("failed", "the mail server answered 550"), ("sent", "")]


def test_an_alert_is_sent_as_it_fires_and_resolves_but_not_if_it_was_firing_already(web, alerts):
    alerts.append(dead_node("old", "its Lease has lapsed"))
    destination(web.url, alerts=["ticket"])
    worker = Worker()
    worker.run()
    alerts += [dead_node("a1", "its Lease has lapsed"), Alert("LivenessFrozen", "page", "frozen", "", "/")]
    worker.run(after=1)
    successor = Worker(now=NOW + 2)
    successor.run()
    alerts.clear()
    successor.run(after=1)
    assert titles(web) == ["a1 is Dead", "Resolved: a1 is Dead"]
    fired, resolved = (each.body["events"][0] for each in web.received)
    assert (resolved["resolves"], resolved["alert"]) == (fired["id"], "NodeDead/a1")


def test_only_the_leader_judges_alerts_and_two_leaders_across_an_outage_send_one_once(web, alerts):
    destination(web.url, alerts=["ticket"])
    old, new = Worker(), Worker(leading=False)
    old.run()
    alerts.append(dead_node("a1", "its Lease has lapsed"))
    new.run()
    assert web.received == []
    for worker in (old, new):
        old.leading, new.leading = worker is old, worker is new
        worker.now += 1 + (worker is new)
        with database_away(), pytest.raises(OperationalError):
            worker.notifier.record()
    new.run()
    old.run()
    assert titles(web) == ["a1 is Dead"]


def test_pagerduty_gets_each_alert_of_a_storm_alone_so_that_each_can_be_resolved(web, alerts):
    destination(f"http://key@{web.address}", "pagerduty", alerts=["ticket"])
    worker = Worker()
    worker.run()
    alerts += [Alert("NodeQuarantined", "ticket", f"a{n}", "", "/", f"a{n}") for n in range(8)]
    worker.run(after=1)
    alerts.clear()
    worker.run(after=1)
    keys = {action: [] for action in ("trigger", "resolve")}
    for each in web.received:
        keys[each.body["event_action"]].append(each.body["dedup_key"])
    assert sorted(keys["trigger"]) == sorted(set(keys["resolve"]))
    assert len(keys["trigger"]) == 8
