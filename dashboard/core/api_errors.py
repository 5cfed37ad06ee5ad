"""Turns the exceptions that the API's views raise into JSON responses."""

from collections.abc import Callable, Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse, JsonResponse
from ninja.errors import HttpError, ValidationError

from controllers.actions.outcome import Refused
from controllers.actions.plans import EffectsChanged
from controllers.artifacts.blobs import BlobDamaged, BlobStoreFull, BlobStoreUnavailable
from controllers.artifacts.names import InvalidArtifact
from controllers.util.problem import Problem
from dashboard.core.errors import json_error

# By the type of pydantic's error.
_MESSAGES = {
    "extra_forbidden": "is not a field of this request",
    "model_attributes_type": "must be a JSON object",
    "int_type": "must be a whole number",
}


def _refused(request: HttpRequest, error: Refused) -> HttpResponse:
    fields = [{"field": each.field, "message": each.message} for each in error.problems if each.field]
    new_preview = {"preview": error.preview.row()} if isinstance(error, EffectsChanged) else {}
    return JsonResponse({"error": str(error), "fields": fields, **new_preview}, status=error.code)


def _field_at(location: Sequence[str | int]) -> str:
    """For an item of a list, the list's name."""
    return next(each for each in reversed(location) if isinstance(each, str))


def _invalid_request(request: HttpRequest, error: ValidationError) -> HttpResponse:
    problems = [Problem(_field_at(each["loc"]), _MESSAGES.get(each["type"]) or each["msg"]) for each in error.errors]
    return _refused(request, Refused(problems))


EXCEPTION_HANDLERS: dict[type[Exception], Callable[[HttpRequest, Any], HttpResponse]] = {
    Refused: _refused,
    ValidationError: _invalid_request,
    HttpError: lambda _, error: json_error(str(error), error.status_code),
    InvalidArtifact: lambda _, error: json_error(str(error), 400),
    BlobDamaged: lambda _, error: json_error(f"{error}; push the file again to repair it", 422),
    BlobStoreFull: lambda _, error: json_error(str(error), 507),
    BlobStoreUnavailable: lambda _, error: json_error(str(error), 503),
}
