"""Submitting a job through the console, and what would become of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.http import HttpRequest

from controllers.actions import jobs
from controllers.actions.outcome import Outcome, Refused
from controllers.actions.plans import Effect, Plan
from controllers.actions.scene import Scene
from controllers.jobs.types import GpuJob
from dashboard import actions, foresight, previews
from dashboard.access import rights_of


@dataclass
class Submission:
    request: HttpRequest
    manifest: Any
    body: dict[str, Any] = field(default_factory=dict)  # once it has been permitted
    outlook: dict[str, Any] | Refused | None = None  # the scheduler's answer, once it has been asked

    @property
    def key(self) -> str:
        """The job that the manifest names, before anything in it has been checked."""
        metadata = self.manifest.get("metadata") if isinstance(self.manifest, dict) else None
        given = metadata if isinstance(metadata, dict) else {}
        return f"{given.get('namespace') or rights_of(self.request.user).home}/{given.get('name') or ''}"

    def plan(self) -> Plan:
        return actions.plan(self.request, self._action, self.key)

    def submit(self, digest: str = "", made: Plan | None = None) -> Outcome:
        return actions.act(self.request, self._action, self.key, "", digest, made)

    def preview(self) -> dict[str, Any]:
        """It is refused whenever the submission would be, and when no worker answers."""
        row = self.plan().preview.row()
        if isinstance(self.outlook, Refused):
            raise self.outlook
        return {**(self.outlook or {}), **row}

    @property
    def _action(self) -> actions.Action:
        return actions.Action("submit", self._permit, self._plan)

    def _permit(self, request: HttpRequest, _key: str) -> None:
        rights = rights_of(request.user)
        if not rights.submits:
            raise Refused("only a submitter or an operator may submit jobs", 403)
        self.body = jobs.prepare(self.manifest, rights.home, request.user.get_username())
        actions.require_namespace(request, self.body["metadata"]["namespace"], "metadata.namespace")

    def _plan(self, scene: Scene, _key: str) -> Plan:
        return jobs.plan_submission(scene.client, self.body, self._consequences)

    def _consequences(self, job: GpuJob) -> Iterator[Effect]:
        try:
            self.outlook = foresight.of_job(job)
        except Refused as refused:
            self.outlook = refused
            yield previews.unforeseen(refused)
        else:
            yield from previews.preemptions(self.outlook["victims"])
