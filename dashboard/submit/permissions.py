"""Who may see what a namespace offers, and its templates: those who may submit there."""

from django.http import HttpRequest

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.util.problem import Problem
from dashboard.auth.access import Rights, rights_of
from dashboard.core.actions import require_namespace


def require_submitter(request: HttpRequest) -> Rights:
    if not (rights := rights_of(request.user)).submits:
        raise Refused("only a submitter or an operator may do this", 403)
    return rights


def require_submitter_in(request: HttpRequest, namespace: str) -> None:
    require_namespace(request, namespace)
    if not names.is_namespace_name(namespace):  # an operator is granted any text
        raise Refused([Problem("namespace", f"{namespace!r} is not a valid namespace name")])
