"""A request that is sent twice acts once, and gets the first answer both times.

A form carries a key in its hidden field `once`, and a call of the API in its `Idempotency-Key` header. A request with
no key is served as often as it comes. A refusal is not kept: it did nothing, so the request may be tried again.
"""

import json
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone

from dashboard.audit import storable
from dashboard.errors import error_page, is_for_programs, refusal
from dashboard.models import Receipt, digest

FIELD, HEADER = "once", "Idempotency-Key"
KEPT = timedelta(hours=24)
PATIENCE, POLL_SECONDS = timedelta(seconds=60), 0.1
UNANSWERED = "this request was sent before and has had no answer yet; the audit log shows what became of it"

Answer = dict[str, Any]


def new_key() -> str:
    return secrets.token_urlsafe(16)


def shown_once(response: HttpResponse, instead: str, location: str) -> HttpResponse:
    """Marks a page with a secret, which is never stored. A repeat is sent to `location` with the message `instead`."""
    vars(response)["repeat"] = _redirect(location, [[messages.WARNING, instead]])
    return response


def once(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    # Not a middleware: when a browser hangs up, as it does on a second click, Django skips their response halves.
    @wraps(view)
    def guarded(request: HttpRequest, *arguments: Any, **options: Any) -> HttpResponse:
        if not (key := _key_of(request)):
            return view(request, *arguments, **options)
        if repeat := _claim(request, key):
            return repeat
        receipt = Receipt.objects.filter(key=key)
        try:
            response = view(request, *arguments, **options)
        except (PermissionDenied, Http404):
            receipt.delete()
            raise
        if answer := _answer_of(request, response):
            receipt.update(answer=storable(answer))
        else:
            receipt.delete()
        return response

    return guarded


def _key_of(request: HttpRequest) -> str:
    """The same key on another request, as from a form that was edited after Back, is another key."""
    if request.method != "POST" or not request.user.is_authenticated:
        return ""
    if not (given := request.headers.get(HEADER) or request.POST.get(FIELD)):
        return ""
    content = sorted(request.POST.lists()) if request.content_type == "multipart/form-data" else request.body.hex()
    return digest(json.dumps([request.user.pk, given, request.get_full_path(), content]))


def _claim(request: HttpRequest, key: str) -> HttpResponse | None:
    """None if this request is the one to act. Otherwise the first one's answer, once there is one."""
    Receipt.objects.filter(at__lt=timezone.now() - KEPT).delete()
    while True:
        receipt, first = Receipt.objects.get_or_create(key=key)
        if first:
            return None
        if receipt.answer:
            return _repeat(request, receipt.answer)
        if timezone.now() > receipt.at + PATIENCE:
            if is_for_programs(request):
                return refusal(UNANSWERED, 409)
            return error_page(request, 409, "That form was sent before", "The audit log shows what became of it.")
        time.sleep(POLL_SECONDS)


def _answer_of(request: HttpRequest, response: HttpResponse) -> Answer | None:
    """None if nothing was done. A form that acts answers with a redirect, and one that does not with a page."""
    if repeat := getattr(response, "repeat", None):
        return dict(repeat)
    if response.status_code == HTTPStatus.FOUND:
        told = [(each.level, str(each.message)) for each in messages.get_messages(request)]
        for level, text in told:  # reading them has used them up
            messages.add_message(request, level, text)
        return _redirect(response["Location"], [list(each) for each in told])
    if HTTPStatus(response.status_code).is_client_error or "json" not in response.get("Content-Type", ""):
        return None
    headers = {"Content-Type": response["Content-Type"]}
    return {"status": response.status_code, "headers": headers, "body": response.content.decode(), "messages": []}


def _redirect(location: str, told: list[list[Any]]) -> Answer:
    return {"status": HTTPStatus.FOUND.value, "headers": {"Location": location}, "body": "", "messages": told}


def _repeat(request: HttpRequest, answer: Answer) -> HttpResponse:
    for level, text in answer["messages"]:
        messages.add_message(request, level, text)
    return HttpResponse(answer["body"], status=answer["status"], headers=answer["headers"])
