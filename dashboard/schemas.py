"""What the API's requests and answers have in common."""

from collections.abc import Callable
from typing import Any, TypeVar

from ninja import Field, Schema

from controllers.actions.nodes import REASON_LENGTH
from controllers.actions.outcome import Refused
from controllers.jobs.safety import Problem

T = TypeVar("T")


class Exact(Schema):
    model_config = {"extra": "forbid"}  # a misspelt `uid` or `plan` would otherwise act without the check


class Why(Exact):
    reason: str = Field(default="", max_length=REASON_LENGTH)


class Confirmation(Why):
    digest: str = Field(default="", max_length=64, description="From the preview. Refuse if the effects have changed.")


class Result(Schema):
    target: str
    message: str
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    warnings: list[str] = []


def figure(field: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise Refused([Problem(field, str(error))]) from None
