"""A session's audit entries: one for its opening or refusal, and one for its end. They never hold what it carried."""

import shlex
import time
from typing import Any

import msgspec
from channels.db import database_sync_to_async

from controllers.actions.outcome import Refused
from controllers.streaming.messages import ExecRequest, ForwardRequest
from controllers.streaming.pod_streams import Worker
from dashboard.core.audit import Actor, entry_for, storable
from dashboard.core.worker_calls import NO_ANSWER
from dashboard.models import AuditEntry
from dashboard.streaming.limits import TOO_MANY

QUOTED_LENGTH = 200  # of a command in an entry's message; its details have all of it
REFUSED_LENGTH = 1000  # of a command that the caller may not run, or any viewer could fill the database


class SessionAudit:
    def __init__(self, actor: Actor, action: str, key: str, request: ExecRequest | ForwardRequest) -> None:
        self._opening = entry_for(actor, action, key, "")
        self._closing = entry_for(actor, f"end {action}", key, "")
        self._opening.after = storable(msgspec.json.decode(msgspec.json.encode(request)))
        self._opened_at: float | None = None
        self._command = shlex.join(request.command) if isinstance(request, ExecRequest) else ""
        if isinstance(request, ExecRequest):
            self._what = f"runs {self._command[:QUOTED_LENGTH]} in"
        else:
            self._what = f"forwards {', '.join(map(str, request.ports))} of"

    async def begin(self) -> None:
        """Call this first: a session that cannot be recorded is not opened, and a crash leaves its result `unknown`."""
        await _save(self._opening)

    async def opened(self, worker: Worker) -> None:
        self._opened_at = time.monotonic()
        entry = self._opening
        entry.cluster = self._closing.cluster = worker.client.connection.credentials.server
        entry.result = AuditEntry.Result.DONE
        entry.message = storable(f"{self._what} {worker.pod.key}")
        entry.after = {**(entry.after or {}), "uid": worker.job.metadata.uid, "pod": worker.pod.name}
        await _save(entry)

    async def ended(self, ending: Refused, figures: dict[str, Any]) -> None:
        if self._opened_at is None:
            entry = self._opening
            entry.message = storable(str(ending))
            if ending.code >= 400 and ending.code != NO_ANSWER:
                entry.result = AuditEntry.Result.REFUSED
            if ending.code in (403, TOO_MANY) and len(self._command) > REFUSED_LENGTH:
                entry.after = {**(entry.after or {}), "command": [storable(self._command[:REFUSED_LENGTH]), "…"]}
        else:
            seconds = round(time.monotonic() - self._opened_at)
            entry = self._closing
            entry.result = AuditEntry.Result.DONE
            entry.message = storable(f"ended after {seconds} s: {ending}")
            entry.before = self._opening.after
            entry.after = {"opening": self._opening.pk, "seconds": seconds, **figures}
        await _save(entry)


async def _save(entry: AuditEntry) -> None:
    await database_sync_to_async(entry.save)()
