"""Searches job history. A page is found by its cursor and through an index, so its cost does not grow with the past."""

import time

from ninja import Field, Schema

from controllers.actions.job_states import JobState
from controllers.usage.accounting import DAY
from dashboard.core.audit import storable
from dashboard.history.records import UNLISTED, sort_prefix
from dashboard.models import JobRecord

MOST_WORDS = 10


class JobFilter(Schema):
    q: str = Field("", max_length=300, description="Words of the name, namespace, owner, queue, state, image or cause.")
    state: JobState | None = None
    namespace: str = ""
    queue: str = ""
    owner: str = ""
    mine: bool | None = Field(None, description="Only the jobs that the caller submitted, or only the others.")
    days: int | None = Field(None, ge=1, le=36_500, description="Leave out jobs that ended longer ago.")
    after: str = Field("", description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=500)


def search(wanted: JobFilter, caller: str) -> tuple[list[JobRecord], str | None]:
    """One page of records, and the cursor of the next if there is one. An array is listed, and its copies are not."""
    exact = {column: getattr(wanted, column) for column in ("state", "namespace", "queue", "owner")}
    found = JobRecord.objects.filter(**{column: storable(str(value)) for column, value in exact.items() if value})
    if wanted.mine is not None:
        found = found.filter(owner=caller) if wanted.mine else found.exclude(owner=caller)
    if wanted.days:
        found = found.filter(sort_key__gte=sort_prefix(time.time() - DAY * wanted.days, ended=True))
    found = found.filter(sort_key__lt=min(storable(wanted.after) or UNLISTED, UNLISTED))
    for word in storable(wanted.q).lower().split()[:MOST_WORDS]:
        found = found.filter(search_text__contains=word)
    page = list(found.order_by("-sort_key")[: wanted.limit + 1])
    return page[: wanted.limit], page[-2].sort_key if len(page) > wanted.limit else None
