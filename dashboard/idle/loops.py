"""Gives the idle controller its readings, and runs it in a worker."""

from django.conf import settings

from controllers.idle.controller import IdleController
from controllers.kube.client import Client
from controllers.kube.controller import Runnable, Ticker
from controllers.kube.events import EventRecorder
from dashboard.feeds.builders import FeedSet
from dashboard.telemetry.feed import TelemetryFeedBuilder

LOOK_SECONDS = 5.0


def idle_loops(feeds: FeedSet) -> list[Runnable]:
    """The worker that publishes, and so reads every node, need not be the leader, which then reads what it needs."""
    manager = feeds.manager
    writer = Client(manager.client.connection, before_write=manager.elector.check)
    events = EventRecorder(writer)
    scraper = feeds.builder(TelemetryFeedBuilder).scraper
    controller = IdleController(
        writer, manager.cluster, events, lambda: manager.elector.leading, scraper.cache.activity
    )
    scraper.also_wanted = controller.nodes
    return [events, Ticker("idle", min(LOOK_SECONDS, settings.TELEMETRY.telemetry_seconds), controller.look)]
