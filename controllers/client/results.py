"""What the client returns."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Outcome:
    """What an action did."""

    key: str  # the job's NAMESPACE/NAME
    message: str
    warnings: tuple[str, ...] = ()
    uid: str = ""  # of the job, if the action made it

    @classmethod
    def of(cls, response: dict[str, Any]) -> "Outcome":
        """From the API's answer to an action."""
        uid = (response["after"] or {}).get("uid", "")
        return cls(response["target"], response["message"], tuple(response["warnings"]), uid)


@dataclass(frozen=True)
class Job:
    """A job as it was when it was read. `data` has every field, as `gpuctl get -o json` prints them."""

    key: str
    uid: str
    state: str
    message: str
    data: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Job":
        return cls(row["key"], row["uid"], row["state"], row["message"], row)

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def ended(self) -> bool:
        return self.state in ("Succeeded", "Failed", "Cancelled", "Unknown")

    @property
    def succeeded(self) -> bool:
        return self.state == "Succeeded"


@dataclass(frozen=True)
class LogPage:
    text: str
    next: str | None  # where the next page begins, or None at the end of the attempt's log
    more: bool  # whether that page is there already
    uid: str
    notes: tuple[str, ...]  # about what could not be read


# NAME or NAMESPACE/NAME stands for the newest job of that name. The other two stand for that very job.
JobRef = str | Job | Outcome
