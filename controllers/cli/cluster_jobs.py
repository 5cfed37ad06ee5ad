"""Jobs through a kubeconfig. It calls the actions that the console would, with the user's own rights in Kubernetes.

What writes, and what reads logs, is imported where it is used, so that listing jobs starts quickly.
"""

import codecs
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import msgspec

from controllers.actions import groups, job_copies, job_reports
from controllers.actions.job_states import CUT_SHORT, JobState, state_of
from controllers.actions.outcome import Refused
from controllers.actions.plans import ActionPlan, carry_out
from controllers.api.gpugroup import Workload
from controllers.client.errors import is_transient
from controllers.client.jobs import POLL_SECONDS, Advance, Jobs
from controllers.client.results import Job, JobRef, LogPage, Outcome
from controllers.jobs.status import resource_of
from controllers.jobs.summary import summarize
from controllers.kube.client import Client
from controllers.kube.decoding import UnreadableObject
from controllers.kube.errors import ApiError, Gone, Unreachable
from controllers.kube.identity import whoami

WATCH_SECONDS = 10


class ClusterJobs(Jobs):
    """It knows only the jobs that the cluster still has, and raises Refused or KubeError."""

    def __init__(self, client: Client, namespace: str | None) -> None:
        super().__init__(namespace)
        self._client = client

    def check(self, manifest: Mapping[str, Any]) -> None:
        from controllers.actions import jobs as actions

        actions.dry_run_submission(self._client, actions.prepare(manifest, self.namespace, ""))

    def act(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> Outcome:
        return Outcome.of(asdict(carry_out(lambda: self._plan(verb, *self.locate(job, uid), fields))))

    def preview(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> dict[str, Any]:
        return self._plan(verb, *self.locate(job, uid), fields).preview.row()

    def watch(self, job: JobRef, *, uid: str = "") -> tuple[Job, Advance]:
        return _watch(self._client, self._find(*self.locate(job, uid)))

    def logs(
        self,
        job: JobRef,
        *,
        rank: int | None = 0,
        epoch: int | None = None,
        uid: str = "",
        tail: int | None = None,
        follow: bool = False,
        warn: Callable[[str], None] = warnings.warn,
    ) -> Iterator[str]:
        """One worker's output is streamed exactly as its pod has it."""
        from controllers.actions import logs

        key, uid = self.locate(job, uid)
        if rank is None:
            return super().logs(key, rank=None, epoch=epoch, uid=uid, tail=tail, follow=follow, warn=warn)
        found = logs.LoggedJob.of(self._find(key, uid))
        chunks = logs.stream(self._client, found, rank, epoch, tail=tail, follow=follow)
        return codecs.iterdecode(chunks, "utf-8", errors="replace")

    def log_page(
        self,
        key: str,
        uid: str,
        rank: int | None,
        *,
        follow: bool,
        epoch: int | None = None,
        tail: int | None = None,
        after: str | None = None,
    ) -> LogPage:
        from controllers.actions import logs
        from controllers.logs.position import Position

        position = Position.decode(after) if after else None
        if position:  # a job that is deleted meanwhile has its pods for a little longer
            now = groups.find_workload(self._client, key)
            job = logs.LoggedJob.of(now) if now and now.metadata.uid == uid else logs.LoggedJob(key, uid, None)
        else:
            job = logs.LoggedJob.of(self._find(key, uid))
        log = logs.open_attempt(self._client, job, rank, epoch, position, most_pods=None)
        page = log.after(position, follow=follow) if tail is None else log.tail(tail, follow=follow)
        onward = page.position.encoded() if page.position else None
        return LogPage(page.text(ranks=rank is None), onward, page.more, job.uid, tuple(log.notes))

    def _home(self) -> str:
        return self._client.connection.credentials.namespace

    def _submit(self, manifest: dict[str, Any]) -> Outcome:
        from controllers.actions import jobs as actions

        body = actions.prepare(manifest, self.namespace, whoami(self._client))
        return Outcome.of(asdict(actions.submit(self._client, body)))

    def _list(self, namespace: str) -> tuple[list[dict[str, Any]], list[str]]:
        notes: list[str] = []
        found = job_reports.list_workloads(self._client, namespace, notes.append)
        return [job_reports.list_row(each) for each in found], notes

    def _get(self, key: str, uid: str) -> dict[str, Any]:
        workload = self._find(key, uid)
        return _describe(workload, state_of(workload))

    def _record(self, key: str) -> dict[str, Any] | None:
        found = groups.find_workload(self._client, key)
        return job_reports.list_row(found) if found else None

    def _why(self, key: str) -> dict[str, Any]:
        workload = job_reports.require_workload(self._client, key)
        if not workload.status.far_back or workload.status.position:
            return job_reports.facts_of(workload)
        from controllers.actions.places import read_place  # it loads the scheduler's core, which is slow to import

        return job_reports.facts_of(workload, read_place(self._client, workload, time.time()))

    def _find(self, key: str, uid: str) -> Workload:
        found = groups.find_workload(self._client, key)
        if found is None or uid not in ("", found.metadata.uid):
            advice = "for a deleted job, use GPUCLOUD_URL and GPUCLOUD_TOKEN or `gpuctl login` in place of a kubeconfig"
            raise Refused(f"there is no job {key}{' with that UID' if uid else ''}; {advice}", 404)
        return found

    def _plan(self, verb: str, key: str, uid: str, fields: dict[str, Any]) -> ActionPlan:
        from controllers.cli.cluster_plans import PLANS, plan_rerun

        if verb == "rerun":
            return plan_rerun(self._client, self._find(key, uid), fields["name"], take_over=fields["takeOver"])
        return PLANS[verb](self._client, key, uid, **fields)


def _watch(client: Client, latest: Workload) -> tuple[Job, Advance]:
    """A watch also delivers the last state of a job that is deleted as it finishes."""
    meta, resource = latest.metadata, resource_of(latest)
    only = {"fieldSelector": f"metadata.name={meta.name}"}
    version = ""

    def next_state(seconds: float) -> JobState:
        nonlocal latest, version
        if not version:
            page = next(client.pages(resource, meta.namespace, only))
            if not (same := [each for each in page.items if each.metadata.uid == meta.uid]):
                return state_of(latest, deleted=True, witnessed=False)
            version = page.version
            latest = latest if isinstance(same[0], UnreadableObject) else same[0]
            return state_of(latest)
        for kind, item in client.watch(
            resource, meta.namespace, only, version, max(1, int(min(WATCH_SECONDS, seconds)))
        ):
            version = item.metadata.resource_version
            if kind != "BOOKMARK" and not isinstance(item, UnreadableObject):
                latest = item
            if (state := state_of(latest, deleted=kind == "DELETED")).ended:
                return state
        return state_of(latest)

    def advance(seconds: float) -> Job | None:
        nonlocal version
        try:
            state = next_state(seconds)
        except Gone:
            version = ""
            return None
        except (Unreachable, ApiError) as error:
            if isinstance(error, ApiError) and not is_transient(error.code):
                raise
            time.sleep(min(POLL_SECONDS, seconds))
            return None
        return Job.of(_describe(latest, state))

    return Job.of(_describe(latest, state_of(latest))), advance


def _describe(workload: Workload, state: JobState) -> dict[str, Any]:
    job: dict[str, Any] = msgspec.to_builtins(summarize(workload))
    return job | {
        "key": workload.id,
        "state": state.value,
        "message": CUT_SHORT.get(state, job["message"]),
        "attempts": msgspec.to_builtins(workload.status.attempts),
        "manifest": job_copies.manifest_of(workload),
    }
