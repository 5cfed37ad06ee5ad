"""Which optional parts the cluster lacks. The worker says so in the `absent` row of the `summary` feed."""

from typing import Any

import msgspec
from django.conf import settings
from django.db import DatabaseError, InterfaceError

from controllers.capacity.informers import OUTSIDE, WAITING
from controllers.kube.informer import Informer
from controllers.manager import Manager
from dashboard.core import connections
from dashboard.feeds.builders import FeedBuilder
from dashboard.models import Tag
from dashboard.pages import Part

ROW = "absent"


class AbsentParts(FeedBuilder):
    """It writes no feed itself, but needs a builder's thread for its SQL."""

    interval = 1.0
    found: list[Part] | None = None  # until its first look

    def refresh(self) -> None:
        self.found = absent_parts(self.manager)


def absent_parts(manager: Manager) -> list[Part]:
    """What cannot be read is not absent."""
    cluster, capacity = manager.cluster, manager.capacity
    vms = cluster.kubevirt.vms
    overflows = capacity.pods[WAITING] or capacity.pods[OUTSIDE]
    lacks = {
        Part.KUBEVIRT: vms.fresh and vms.absent,
        Part.CAPACITY: _none(capacity.providers, capacity.pools, capacity.machines) and not overflows,
        Part.SITES: _none(capacity.sites, cluster.quotas),
        Part.ARTIFACTS: not cluster.config.job_url and _no_tags(),
    }
    return [part for part, absent in lacks.items() if absent]


def known_absent() -> set[str]:
    """For a web process, so that a page is drawn without the links that its script would then take away."""
    if not settings.REDIS_URL:
        return set()
    return set(msgspec.json.decode(connections.hub().snapshot("summary", ROW))["items"].get(ROW, ()))


def _none(*informers: Informer[Any]) -> bool:
    return all(informer.fresh and not len(informer.store) and not informer.unreadable for informer in informers)


def _no_tags() -> bool:
    try:
        return not Tag.objects.exists()
    except (DatabaseError, InterfaceError):
        return False
