"""Suspending and resuming a GpuJob, retrying an array's failed indexes, and moving a waiting job in the queues.

With `uid`, each action refuses a later job of the same name.
"""

from collections.abc import Iterator
from typing import Any

from controllers.actions import job_changes
from controllers.actions.action_context import ActionContext
from controllers.actions.outcome import Refused
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api.gpujob import GpuJob
from controllers.util.words import duration
from dashboard.core.actions import ConsoleAction
from dashboard.jobs.permissions import permit_in_namespace
from dashboard.scheduling import previews, scheduler_preview


def suspend_action(uid: str = "") -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return job_changes.plan_suspension(context.client, key, uid)

    return ConsoleAction(
        "suspend", permit_in_namespace, plan, most_at_once=200, too_many="suspend at most {} jobs at once"
    )


def resume_action(uid: str = "") -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return job_changes.plan_resumption(context.client, key, uid, consequences=predicted_effects)

    return ConsoleAction("resume job", permit_in_namespace, plan, too_many="resume at most {} jobs at once")


def retry_action(uid: str = "") -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return job_changes.plan_retry(context.client, key, uid, consequences=predicted_effects)

    return ConsoleAction("retry job", permit_in_namespace, plan)


def requeue_action(uid: str, priority: int | None, queue: str | None) -> ConsoleAction:
    def plan(context: ActionContext, key: str) -> ActionPlan:
        return job_changes.plan_requeue(
            context.client, key, uid, priority=priority, queue=queue, consequences=predicted_effects
        )

    return ConsoleAction("requeue", permit_in_namespace, plan)


def predicted_effects(job: GpuJob) -> Iterator[Effect]:
    """What the scheduler would do with the job as it would be. Only its victims need the caller's agreement."""
    try:
        prediction = scheduler_preview.predict_job(job, exists=True)
    except Refused as refused:
        yield previews.unforeseen(refused)
    else:
        yield note(_outlook(job, prediction))
        yield from previews.preemptions(prediction["victims"])


def _outlook(job: GpuJob, prediction: dict[str, Any]) -> str:
    if prediction["starts"]:
        who = f"{prediction['copies']:,} of the copies of {job.key}" if job.spec.array else job.key
        return f"{who} would start now."
    place = f", at position {prediction['position']:,} in {job.queue}" if prediction["position"] else ""
    seconds = prediction["waitSeconds"]
    estimate = "" if seconds is None else f" It may start in about {duration(seconds)} (modelled)."
    return f"{job.key} would wait{place}: {prediction['message']}.{estimate}"
