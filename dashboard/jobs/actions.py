"""Submitting and cancelling a GpuJob."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from msgspec.structs import replace

from controllers.actions import jobs
from controllers.actions.action_context import ActionContext
from controllers.actions.field_errors import convert_or_refuse
from controllers.actions.idle import refuse_keep_in_manifest
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect
from controllers.api.gpujob import GpuJob
from controllers.arrays.copies import copy_for
from controllers.jobs.plausibility import warnings
from controllers.jobs.status import EndReason
from dashboard.artifacts import code
from dashboard.artifacts.ownership import Obstacle, obstacle
from dashboard.auth.access import rights_of
from dashboard.core import actions
from dashboard.jobs.changes import resume_action, suspend_action
from dashboard.jobs.permissions import permit_in_namespace
from dashboard.scheduling import previews, scheduler_preview

# Kinds of effect.
BARRED = "barred"
TAKE_OVER = "take-over"


def cancel_action(uid: str = "") -> actions.ConsoleAction:
    """With `uid`, the action refuses to cancel a later job of the same name."""

    def plan(context: ActionContext, key: str) -> ActionPlan:
        return jobs.plan_cancellation(context.client, key, uid, logs_saved=settings.SAVE_LOGS)

    return actions.ConsoleAction("cancel", permit_in_namespace, plan, public=True)


# The actions that need only a job, each as a function of its UID. `resume` is that of automatic repairs.
BY_UID = {"cancel": cancel_action, "suspend": suspend_action, "resume-job": resume_action}
ACTIONS = {name: action() for name, action in BY_UID.items()}


@dataclass
class Submission:
    """One request to submit a manifest, or to preview what would become of it."""

    request: HttpRequest
    manifest: Any
    strict: bool = False  # refuse a doubtful figure, which a person at a form can mend at once
    prediction: dict[str, Any] | Refused | None = None  # the scheduler's answer, once it has been asked

    @property
    def key(self) -> str:
        """The job that the manifest names, before anything in it has been checked."""
        metadata = self.manifest.get("metadata") if isinstance(self.manifest, dict) else None
        given = metadata if isinstance(metadata, dict) else {}
        return f"{given.get('namespace') or rights_of(self.request.user).home}/{given.get('name') or ''}"

    def plan(self) -> ActionPlan:
        return actions.plan(self.request, self._action, self.key)

    def submit(self, digest: str = "", made: ActionPlan | None = None) -> ActionOutcome:
        return actions.act(self.request, self._action, self.key, "", digest, made)

    def preview(self) -> dict[str, Any]:
        """The effects and the scheduler's prediction. Refused if the submission would be, or no worker answers."""
        row = self.plan().preview.row()
        if isinstance(self.prediction, Refused):
            raise self.prediction
        return {**(self.prediction or {}), **row}

    def make_plan(self, context: ActionContext, _key: str) -> ActionPlan:
        """For an action that has checked the caller's rights."""
        plan = jobs.plan_submission(context.client, self._body, self._effects, strict=self.strict)
        if not rights_of(self.request.user).operates:
            refuse_keep_in_manifest(convert_or_refuse({"metadata": self._body["metadata"]}, GpuJob))
        code.check_submission(self._body["metadata"]["namespace"], self._body["spec"].get("code", ""))
        return plan

    @cached_property
    def _body(self) -> dict[str, Any]:
        user = self.request.user
        return jobs.prepare(self.manifest, rights_of(user).home, user.get_username())

    @property
    def _action(self) -> actions.ConsoleAction:
        return actions.ConsoleAction("submit", self._permit, self.make_plan)

    def _permit(self, request: HttpRequest, _key: str) -> None:
        if not rights_of(request.user).submits:
            raise Refused("only a submitter or an operator may submit jobs", 403)
        actions.require_namespace(request, self._body["metadata"]["namespace"], "metadata.namespace")

    def _effects(self, job: GpuJob) -> Iterator[Effect]:
        # An array writes no checkpoint itself, and its first copy stands for the others.
        writer = copy_for(job, 0) if job.spec.array else job
        if found := obstacle(writer):
            words = f"The store would refuse it, because {found.message}."
            yield Effect(BARRED, found.tag or self.key, words, {"takeOverHelps": found.take_over_helps})
        elif tag := _tag_taken_over(writer):
            words = f"Takes over {tag}, and can resume from it. The job that owned it can no longer write it."
            yield Effect(TAKE_OVER, tag, words)
        try:
            prediction = scheduler_preview.predict_job(job)
        except Refused as refused:
            self.prediction = refused
            yield previews.unforeseen(refused)
        else:
            # The store is asked only after admission, so even a job that it bars has its victims.
            self.prediction = (
                prediction | (_barred_prediction(found) if found else {}) | {"warnings": list(warnings(job.spec))}
            )
            yield from previews.preemptions(prediction["victims"])


def _tag_taken_over(job: GpuJob) -> str:
    """The tag that would be in the job's way if it did not ask to take it over."""
    if not (asked := job.spec.checkpoint) or not asked.take_over:
        return ""
    found = obstacle(replace(job, spec=replace(job.spec, checkpoint=replace(asked, take_over=False))))
    return found.tag if found else ""


def _barred_prediction(found: Obstacle) -> dict[str, Any]:
    """The fields that replace the scheduler's prediction, for a job that the artifact store would refuse."""
    remedy = f"take it over to resume from it, or remove {found.tag} on the Artifacts page to start afresh"
    placement: dict[str, Any] = {
        "nodes": [],
        "where": "",
        "ring": None,
        "position": 0,
        "waitSeconds": None,
        "basis": "",
    }
    why = {
        "reason": EndReason.REFUSED.value,
        "message": found.message,
        "remedy": remedy if found.take_over_helps else "",
    }
    return {"starts": False, **placement, **why}
