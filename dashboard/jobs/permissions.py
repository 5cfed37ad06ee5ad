"""Who may act on a job."""

from django.http import HttpRequest

from dashboard.core import actions


def permit_in_namespace(request: HttpRequest, key: str) -> None:
    actions.require_namespace(request, key.partition("/")[0])
