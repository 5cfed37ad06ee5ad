"""The `telemetry` feed, with what the map draws of every node's GPUs, and `readings`, with all of a watched node's."""

from django.conf import settings

from dashboard.feeds.builders import FeedBuilder, FeedSet
from dashboard.feeds.registry import Feed
from dashboard.nodes.feed import nodes_and_pods
from dashboard.telemetry.rows import ReadingsRow, TelemetryRow
from dashboard.telemetry.scraper import TelemetryScraper


class TelemetryFeedBuilder(FeedBuilder):
    """The scraper has a thread of its own. Rows are built on the publisher's, so they expire even if a scrape hangs."""

    def __init__(self, feeds: FeedSet) -> None:
        super().__init__(feeds)
        self._telemetry = feeds.table(TELEMETRY)
        self._readings = feeds.table(READINGS)
        self.scraper = TelemetryScraper(
            self.manager.client, self.cluster, settings.TELEMETRY, enabled=lambda: feeds.publishing
        )
        self.cache = self.scraper.cache

    def start(self) -> None:
        self.scraper.start()

    def stop(self) -> None:
        self.scraper.stop()

    def refresh(self) -> None:
        self.cache.fill(self._telemetry, self._readings, self.feeds.watched_keys)


TELEMETRY = Feed[TelemetryRow](name="telemetry", informers=nodes_and_pods, builder=TelemetryFeedBuilder)
READINGS = Feed[ReadingsRow](name="readings", informers=nodes_and_pods, builder=TelemetryFeedBuilder, on_demand=True)
