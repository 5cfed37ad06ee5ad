"""The routes that read an array's copies, which no list of jobs shows."""

import re
from typing import Any

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from controllers.actions.job_states import JobState
from controllers.actions.outcome import Refused
from controllers.api.index_sets import MAX_COPIES, MAX_TEXT, IndexSet
from controllers.util.problem import Problem
from dashboard.auth.access import rights_of
from dashboard.core import actions
from dashboard.history.arrays import copies_of, require_array, require_copy
from dashboard.jobs.history_rows import detail_row, list_rows

_RANGES = re.compile(r"[0-9]{1,4}(-[0-9]{1,4})?(,[0-9]{1,4}(-[0-9]{1,4})?)*")

router = Router()


class CopyFilter(Schema):
    uid: str = Field("", description="Of this array of that name, and not the newest.")
    indexes: str = Field("", max_length=MAX_TEXT, description="Only these, as ranges such as 0-4,7.")
    state: JobState | None = None
    after: int = Field(-1, ge=-1, le=MAX_COPIES, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=500)


@router.get("/jobs/{namespace}/{name}/copies", summary="The newest copy of each index of an array, deleted or not")
def list_copies(request: HttpRequest, namespace: str, name: str, wanted: Query[CopyFilter]) -> dict[str, Any]:
    if wanted.indexes and not _RANGES.fullmatch(wanted.indexes):
        raise Refused([Problem("indexes", f"must be ranges such as 0-4,7, of indexes below {MAX_COPIES:,}")])
    array = require_array(namespace, name, wanted.uid)
    indexes = list(IndexSet.parse(wanted.indexes)) if wanted.indexes else None
    found = copies_of(array.metadata.uid, indexes=indexes, state=wanted.state, after=wanted.after)
    page = list(found[: wanted.limit + 1])
    rows = list_rows(page[: wanted.limit], rights_of(request.user).reads_logs_in)
    return {"copies": rows, "next": page[-2].array_index if len(page) > wanted.limit else None}


@router.get("/jobs/{namespace}/{name}/copies/{index}", summary="One copy of an array with its manifest, deleted or not")
def get_copy(request: HttpRequest, namespace: str, name: str, index: int, uid: str = "") -> dict[str, Any]:
    actions.require_namespace(request, namespace)
    return detail_row(require_copy(require_array(namespace, name, uid), index), rights_of(request.user).reads_logs_in)
