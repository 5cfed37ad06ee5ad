"""How a feed is declared, and the list of all the feeds that the features declare in their `feed.py`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec
from django.core.exceptions import ImproperlyConfigured

from dashboard.features import feature_modules
from dashboard.feeds.brief import Brief

if TYPE_CHECKING:
    from controllers.kube.informer import Informer
    from controllers.manager import Manager
    from dashboard.feeds.builders import FeedBuilder

RowT = TypeVar("RowT")


class Row(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    """The base class of a feed's rows and of their parts.

    The JSON has each field in camelCase. None is sent as null, and a field that is `msgspec.UNSET` is left out.
    """


@dataclass(frozen=True, kw_only=True)
class Feed(Generic[RowT]):
    """One feed, served at `/ws/v1/NAME` and `/api/v1/feeds/NAME`. Every user who is logged in may read it."""

    name: str
    # The informers that its rows come from. The feed is not published until the first of them has synced, since an
    # empty table would look like an empty cluster, and it is marked stale while any of them is stale. A feed with no
    # informers is published once every first list is in or has failed.
    informers: Callable[["Manager"], Sequence["Informer[Any]"]]
    # None only for the `controllers` feed, in which every worker sends its own row.
    builder: type["FeedBuilder"] | None
    # Whether it has only the rows that some socket asks for with `?key=`. They are in `FeedSet.watched_keys`.
    on_demand: bool = False
    # Whether it is kept for rewinding.
    recorded: bool = True
    # Whether a wall display may read it even if the display is limited to other feeds.
    on_every_display: bool = False
    # For rows that can quote a job's log, and whose keys start with the job's namespace. It turns an encoded row into
    # the one that is sent to readers who may not read that namespace's logs.
    redact: Callable[[bytes], bytes] | None = None
    # For a feed that grows with the depth of the queues. Any other is its own brief form.
    brief: Brief | None = None


@cache
def all_feeds() -> Mapping[str, Feed[Any]]:
    """Every feed, by name."""
    return collect_feeds(feature_modules("feed"))


def collect_feeds(modules: Iterable[ModuleType]) -> dict[str, Feed[Any]]:
    """The feeds that these modules declare as top-level names."""
    feeds: dict[str, Feed[Any]] = {}
    for module in modules:
        declared = [value for value in vars(module).values() if isinstance(value, Feed)]
        if not declared:
            raise ImproperlyConfigured(f"{module.__name__} declares no Feed.")
        for feed in declared:
            if feeds.setdefault(feed.name, feed) is not feed:
                raise ImproperlyConfigured(f"{module.__name__} declares a second feed called {feed.name}.")
    return feeds
