"""The feeds give way to the job controller while many jobs start together."""

from controllers import manager
from dashboard.feeds import publisher as publishing
from dashboard.feeds.bus import Staleness
from tests.support.waiting import until


def test_a_refresh_waits_for_a_backlog_but_only_so_long_and_never_with_news_of_staleness(controllers, bus, monkeypatch):
    runtime = controllers()
    until(lambda: all(informer.synced for informer in runtime.cluster.informers))
    publisher, refreshes, stale = publishing.Publisher(runtime, bus), [], {}
    monkeypatch.setattr(publisher.feeds, "refresh", refreshes.append)
    monkeypatch.setattr(publisher.feeds, "staleness", stale.copy)
    monkeypatch.setattr(publisher.feeds, "publishable", set)
    monkeypatch.setattr(publishing, "BACKLOG_SECONDS", 600)
    publisher.feeds.changed.set()

    def refreshed():
        refreshes.clear()
        publisher._tick()
        return bool(refreshes)

    assert [refreshed(), refreshed()] == [True, True]
    monkeypatch.setattr(manager, "BACKLOG_JOBS", 0)
    assert not refreshed()
    assert publisher.feeds.publishing
    stale["nodes"] = Staleness("the API server has stopped answering", None)
    assert [refreshed(), refreshed()] == [True, False]
    monkeypatch.setattr(publishing, "BACKLOG_SECONDS", 0)
    assert refreshed()
