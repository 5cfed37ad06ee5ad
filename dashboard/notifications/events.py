"""An event, as the outbox stores it and as every kind of message is made from it."""

import hashlib

import msgspec

ALERT = "alert"
RESOLVED = "resolved"
TEST = "test"


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str  # from `event_key`
    kind: str  # a JobEvent, an IdleEvent, or one of the three above
    source: str  # a job's UID, or an alert's key
    at: float
    title: str = ""
    cause: str = ""  # quotes no log
    cause_with_log: str = ""  # empty unless it says more than `cause`
    path: str = "/"  # of the console's page about it
    job: str = ""  # as NAMESPACE/NAME
    owner: str = ""
    attempt: int = 0
    severity: str = ""  # of an alert
    resolves: str = ""  # the key of the event in which the alert fired

    @property
    def namespace(self) -> str:
        return self.job.partition("/")[0]


def event_key(*identity: object) -> str:
    """Every worker that sees an event must give the same identity, so that the outbox takes it once."""
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
