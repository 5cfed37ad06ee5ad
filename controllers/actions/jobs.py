"""Submitting and cancelling GpuJobs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from controllers.actions.field_errors import convert_or_refuse, field_errors_of, in_plain_words
from controllers.actions.groups import not_a_job
from controllers.actions.job_checks import dependency_problems, name_problems
from controllers.actions.job_copies import spec_of
from controllers.actions.job_queues import check_time_limit, with_namespace_queue
from controllers.actions.job_reports import NOT_INSTALLED
from controllers.actions.manifest import MAX_BYTES, check_size, check_text, encoded
from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import ActionPlan, Effect, SubjectSentence, carry_out, note, subjects
from controllers.actions.quantities import with_quantities_parsed
from controllers.actions.secret_warnings import secret_warnings
from controllers.api import names
from controllers.api.gpujob import GPU_JOBS, GpuJob
from controllers.api.podsets import PodSet
from controllers.arrays.progress import Progress, copies
from controllers.jobs.launch import dry_run_pod, pod_problems
from controllers.jobs.plausibility import implausible_values, warnings
from controllers.jobs.privileges import not_allowed
from controllers.jobs.validation import problems
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.scheduling.podsets import pod_set_after_admission
from controllers.util.problem import Problem
from controllers.util.words import capital, count, some

_KEPT_METADATA = ("name", "generateName", "namespace", "labels", "annotations")
# These come with `kubectl get -o yaml`, and mean nothing for a new job.
_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def prepare(manifest: Any, namespace: str, by: str) -> dict[str, Any]:
    """The body to create, with its namespace settled. The API server checks the spec against the CRD."""
    if not isinstance(manifest, dict):
        raise Refused("a manifest is a mapping with apiVersion, kind, metadata and spec")
    check_size(manifest)
    if len(encoded(manifest, "the manifest")) > MAX_BYTES:
        raise Refused(f"the manifest is larger than {MAX_BYTES // 1024} KiB", 413)
    check_text(manifest)
    for field, wanted in (("kind", GPU_JOBS.kind), ("apiVersion", GPU_JOBS.api_version)):
        if manifest.get(field) != wanted:
            raise Refused([Problem(field, f"must be {wanted}, not {manifest.get(field) or 'missing'}")])
    given = manifest.get("metadata")
    if not isinstance(given, dict) or not (given.get("name") or given.get("generateName")):
        raise Refused([Problem("metadata.name", "is required")])
    if extra := sorted(given.keys() - {*_KEPT_METADATA, *_SERVER_METADATA}):
        raise Refused([Problem(f"metadata.{field}", "cannot be set on a new job") for field in extra])
    metadata = {field: given[field] for field in _KEPT_METADATA if given.get(field) is not None}
    metadata["namespace"] = metadata.get("namespace") or namespace
    convert_or_refuse({"metadata": metadata}, GpuJob)
    if not names.is_namespace_name(metadata["namespace"]):
        raise Refused([Problem("metadata.namespace", f"{metadata['namespace']} is not a valid namespace name")])
    if by:
        metadata["annotations"] = {**metadata.get("annotations", {}), names.SUBMITTED_BY: by}
    body = {**{field: value for field, value in manifest.items() if field != "status"}, "metadata": metadata}
    if isinstance(spec := body.get("spec"), dict):
        spec = {field: value for field, value in spec.items() if value is not None}  # `env:` with nothing under it
        body["spec"] = with_quantities_parsed(spec)
    return body


def dry_run_submission(client: Client, body: dict[str, Any], *, strict: bool = False) -> GpuJob:
    """The job that `submit` would create, with the server's defaults and what admission control adds to its pods.

    With `strict` a doubtful figure is refused, where it would otherwise get a warning.
    """
    asked = convert_or_refuse(body, GpuJob)
    if strict and (found := implausible_values(asked.spec)):
        raise Refused(found)
    trial = with_namespace_queue(client, _create(client, body, dry_run=True))
    if found := problems(trial.spec) or _not_allowed(client, trial) or name_problems(client, trial):
        raise Refused(found)
    return replace(trial, status=replace(trial.status, pod_set=_checked_pod(client, trial)))


def no_consequences(_job: GpuJob) -> Iterable[Effect]:
    return ()


def submit(client: Client, body: dict[str, Any]) -> ActionOutcome:
    return carry_out(lambda: plan_submission(client, body))


def plan_submission(
    client: Client,
    body: dict[str, Any],
    consequences: Callable[[GpuJob], Iterable[Effect]] = no_consequences,
    *,
    strict: bool = False,
) -> ActionPlan:
    """Create the job that `prepare` returned, or nothing. `consequences` are what the controllers would then do."""
    trial = dry_run_submission(client, body, strict=strict)
    refusals, doubts = dependency_problems(client, trial)
    if refusals:
        raise Refused(refusals)
    imposed = check_time_limit(client, trial)
    metadata = body["metadata"]

    def compute_effects() -> Iterator[Effect]:
        key = f"{metadata['namespace']}/{metadata.get('name') or metadata['generateName']}"
        yield Effect("submit", key, f"Submits {key}.")
        if array := trial.spec.array:
            most = f", at most {array.parallelism:,} at once" if array.parallelism else ""
            yield note(f"It is an array of {copies(array.count)}, which start as room allows{most}.")
        yield from (note(f"{capital(each.message)}.") for each in doubts)
        yield from (note(f"{capital(each)}.") for each in imposed)
        yield from consequences(trial)

    def act(_reason: str, _by: str) -> ActionOutcome:
        job = _create(client, body)
        warned = (*warnings(job.spec), *map(str, doubts), *imposed, *secret_warnings(client, job))
        return ActionOutcome(job.key, f"{job.key} is submitted", None, describe(job), warned)

    return ActionPlan(compute_effects, act)


def cancel(client: Client, key: str, uid: str = "") -> ActionOutcome:
    return carry_out(lambda: plan_cancellation(client, key, uid))


def plan_cancellation(client: Client, key: str, uid: str = "", *, logs_saved: bool = False) -> ActionPlan:
    """Delete the job; its workers get SIGTERM and their grace period. With `uid`, only that very job."""
    job = find_same(client, key, uid)

    def compute_effects() -> Iterator[Effect]:
        same = {"uid": job.metadata.uid}
        logs = ". Saved logs are kept." if logs_saved else ", logs included."
        if job.metadata.deletion_timestamp:
            yield note(SubjectSentence("Already being deleted: "), key)
        elif job.spec.array:
            yield Effect("delete", key, SubjectSentence("Deletes ", f" with every copy{logs}"), same)
            if running := len(Progress.of(job).running):
                yield note(f"Stops {copies(running)} of {key}. Work since the last checkpoint is lost.")
        elif job.status.finished or job.status.epoch:
            if not job.status.finished:
                # One effect whether it runs or is between attempts, or a crash loop would outrun every confirmation.
                words = _stopping if job.status.admitted else SubjectSentence("Keeps ", " from starting again.")
                yield Effect("stop", key, words, {"workers": job.spec.workers}, {"nodes": job.status.nodes})
            yield Effect("delete", key, SubjectSentence("Deletes ", logs), same)
        else:
            yield Effect("dequeue", key, SubjectSentence("Takes ", " out of the queue."), same)
        if job.array_key and not job.over:
            yield note(f"Index {job.array_index} of {job.array_key} then counts as failed, and can be retried.")

    def act(_reason: str, _by: str) -> ActionOutcome:
        client.delete(GPU_JOBS, job)
        return ActionOutcome(key, f"{key} is {'deleted' if job.status.finished else 'cancelled'}", describe(job), None)

    return ActionPlan(compute_effects, act)


def _stopping(effects: Sequence[Effect]) -> str:
    workers = count(sum(each.facts["workers"] for each in effects), "worker")
    nodes = some(sorted({node for each in effects for node in each.figures["nodes"]}))
    return f"Stops {workers} of {subjects(effects)} on {nodes}. Work since the last checkpoint is lost."


def find_same(client: Client, key: str, uid: str, advice: str = "") -> GpuJob:
    """The GpuJob, or Refused. With `uid`, only that very job."""
    job = find(client, key, advice)
    if uid and uid != job.metadata.uid:
        raise Refused(f"{key} has been replaced by another job of the same name", 409)
    return job


def find(client: Client, key: str, advice: str = "") -> GpuJob:
    """The GpuJob, or Refused. `advice` is for somebody who has named a group."""
    namespace, _, name = key.partition("/")
    job = client.find(GPU_JOBS, key) if names.is_namespace_name(namespace) and names.is_object_name(name) else None
    if job is None:
        raise not_a_job(client, key, advice)
    return job


def describe(job: GpuJob) -> dict[str, Any]:
    """The job for the audit log, with enough to submit it again."""
    return {"uid": job.metadata.uid, "phase": job.status.phase.value, "spec": spec_of(job)}


def _create(client: Client, body: dict[str, Any], *, dry_run: bool = False) -> GpuJob:
    metadata = body["metadata"]
    try:
        return client.create(GPU_JOBS, body, dry_run=dry_run)
    except Conflict:
        taken = Problem("metadata.name", f"{metadata['namespace']} already has a job called {metadata.get('name')}")
        raise Refused([taken], 409) from None
    except NotFound as error:
        if error.kind == "namespaces":
            raise Refused([Problem("metadata.namespace", f"there is no namespace {metadata['namespace']}")]) from None
        raise Refused(NOT_INSTALLED, 409) from None
    except ApiError as error:
        if error.code not in (400, 422):
            raise
        raise Refused(field_errors_of(error, GPU_JOBS.kind) or str(error)) from None


def _not_allowed(client: Client, job: GpuJob) -> list[Problem]:
    try:
        return not_allowed(client, job)
    except ApiError as error:
        if error.code != 403:  # the submitter may not read the namespace; the controller decides in any case
            raise
        return []


def _checked_pod(client: Client, job: GpuJob) -> PodSet | None:
    """Have the server check a worker's pod now, so that a bad key or path does not fail the job hours later."""
    pod: dict[str, Any] = {}
    try:
        return pod_set_after_admission(client, job, pod := dry_run_pod(client, job))
    except ApiError as error:
        # Anything else (a full quota, or no right to create pods oneself) is no fault of the manifest.
        if error.code == 422 and (found := pod_problems(error, job, pod)):
            raise Refused([in_plain_words(each) for each in found]) from None
        if error.code == 403 and job.spec.lock_memory and "IPC_LOCK" in str(error):  # as Pod Security refuses it
            instead = "raise the container runtime's LimitMEMLOCK instead, or use a namespace that allows it"
            raise Refused([Problem("spec.lockMemory", f"{error}; {instead}")]) from None
    return None
