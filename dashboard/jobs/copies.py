"""Running a job again, as it was or edited. The copy is submitted as any other manifest is."""

from collections.abc import Iterator
from typing import Any

from django.http import HttpRequest

from controllers.actions import job_copies
from controllers.actions.action_context import ActionContext
from controllers.actions.plans import ActionPlan, Effect, note
from controllers.api.gpujob import GPU_JOBS
from controllers.kube.client import Client
from dashboard.core import actions
from dashboard.history.current import require_job
from dashboard.jobs.actions import Submission
from dashboard.jobs.history_rows import written_checkpoint
from dashboard.jobs.permissions import permit_in_namespace
from dashboard.models import JobRecord


def rerun_action(request: HttpRequest, uid: str, name: str, *, take_over: bool) -> actions.ConsoleAction:
    """The copy is called `name`, or else gets the next name that no job has had."""

    def plan(context: ActionContext, key: str) -> ActionPlan:
        record = _record(key, uid)
        submission = Submission(request, _copy(context.client, record, name, take_over)).make_plan(context, key)

        def compute_effects() -> Iterator[Effect]:
            yield Effect("copy", key, f"Copies the manifest of {key}.", {"uid": record.uid})
            yield from submission.preview.effects
            tag = written_checkpoint(record)
            if tag and not take_over:
                yield note(f"It starts afresh, and does not use the checkpoint {tag}.")
            elif take_over and not tag:
                yield note(f"{key} has written no checkpoint so far.")
            if record.ended_at is None:
                yield note(f"{key} has not ended, and is not stopped.")

        return ActionPlan(compute_effects, submission.act)

    return actions.ConsoleAction("rerun", permit_in_namespace, plan)


def editable_copy(request: HttpRequest, key: str, uid: str, *, take_over: bool) -> str:
    """The YAML that the submit form starts from."""
    permit_in_namespace(request, key)
    with actions.kube_client() as client:
        return job_copies.as_yaml(_copy(client, _record(key, uid), "", take_over))


def _record(key: str, uid: str) -> JobRecord:
    namespace, _, name = key.partition("/")
    return require_job(namespace, name, uid).record


def _copy(client: Client, record: JobRecord, name: str, take_over: bool) -> dict[str, Any]:
    job = job_copies.copyable(record.workload)

    def is_taken(candidate: str) -> bool:
        # A deleted job's name would bring its checkpoint tag with it, and hide that job's page.
        recorded = JobRecord.objects.filter(namespace=record.namespace, name=candidate).exists()
        return recorded or client.find(GPU_JOBS, f"{record.namespace}/{candidate}") is not None

    return job_copies.copy_of(job, name or job_copies.next_name(job.name, is_taken), take_over=take_over)
