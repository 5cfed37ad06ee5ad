"""The address of an array's copy by its index, which leads to that copy's own Job page."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_safe

from controllers.api import names
from controllers.api.arrays import copy_name
from controllers.api.index_sets import MAX_COPIES
from dashboard.core.audit import storable
from dashboard.history.arrays import copies_of


@require_safe
def copy_page(request: HttpRequest, namespace: str, name: str, index: int) -> HttpResponse:
    """`?array=` is the array's UID. A copy that does not exist yet has a page too, which fills once it does."""
    if not (names.is_namespace_name(namespace) and names.is_object_name(name) and index < MAX_COPIES):
        raise Http404
    query = request.GET.copy()
    array_uid = storable(query.pop("array", [""])[-1])
    if array_uid and (record := copies_of(array_uid, indexes=[index]).first()):
        query["uid"] = record.uid
    page = reverse("job", args=(namespace, copy_name(name, index)))
    return redirect(f"{page}?{query.urlencode()}" if query else page)
