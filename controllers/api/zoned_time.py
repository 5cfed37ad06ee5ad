"""The type of a time that people write into a spec."""

from typing import Annotated

from controllers.api.schema import Field, Rule

_PATTERN = (
    "^2[0-9]{3}-[0-9]{2}-[0-9]{2}T([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?"
    "(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$"
)


def is_zoned(field: str) -> str:
    """A CEL expression that says whether the field has the form of a ZonedTime."""
    return f"{field}.matches('{_PATTERN}')"


# A rule and not the format date-time, whose error would not say that the zone is what is missing. The second half of
# the rule fails on a day that the calendar does not have.
ZonedTime = Annotated[
    str,
    Field(
        max_length=40,
        rules=(
            Rule(
                f"{is_zoned('self')} && timestamp(self) > timestamp(0)",
                "must be an RFC 3339 time with its time zone, such as 2027-01-05T09:00:00Z",
            ),
        ),
    ),
]
