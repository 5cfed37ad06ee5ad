"""A repair's writes other than its own status: evictions, the steps' Jobs, their webhooks and the Node's taint."""

import time
from collections.abc import Sequence
from contextlib import suppress

from controllers.api import names
from controllers.api.gpugroup import group_id
from controllers.api.noderepair import (
    ACTION_NAMES,
    CALLS,
    RUNGS,
    NodeRepair,
    RepairAction,
    RepairStatus,
    RepairStep,
    StepResult,
)
from controllers.api.workload import epoch_of
from controllers.cache import ClusterCache
from controllers.groups.conventions import group_key
from controllers.groups.objects import BATCH_JOBS, BatchJob
from controllers.groups.takedown import replaces_eviction
from controllers.health.diagnosis import maintenance_mark, repair_taint
from controllers.health.diagnosis.prerequisites import NodeFacts, restores_mig
from controllers.health.repair import eviction, step_jobs, webhook
from controllers.health.repair.transitions import step_ended, step_launched
from controllers.jobs import status as job_steps
from controllers.jobs.planned_stops import attributed
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.jobs.status_writer import write_status
from controllers.kube.client import Client
from controllers.kube.errors import ApiError, Conflict, NotFound
from controllers.kube.fan_out import fan_out
from controllers.kube.objects import Node, Pod
from controllers.kube.resources import NODES
from controllers.nvidia.gpu_access import GpuAccess


class RepairEffects:
    def __init__(self, client: Client, cluster: ClusterCache) -> None:
        self._client = client
        self._cluster = cluster

    def hold(
        self, node: Node, held: bool, turn: NodeRepair | None, steps: Sequence[RepairStep], facts: NodeFacts | None
    ) -> bool:
        """Set the node's taint, and its labels for the steps under way. Returns whether it changed.

        `held` is for a repair, and `turn` is the maintenance's that keeps it out. Raises Conflict if `node` is stale.
        `facts` is None if the node's pods have not been read.
        """
        planned = repair_taint.MAINTENANCE_TAINT if turn and maintenance_mark.wants_taint(turn) else None
        resetting = any(step.action is RepairAction.RESET for step in steps)
        released = losing_mig = False
        if facts:
            released = not any(pod.spec.resource_claims and not pod.finished for pod in facts.pods or ())
            boot_id = node.status.node_info.boot_id
            before_boot = (step for step in steps if step.action in RUNGS and step.boot_id == boot_id)
            losing_mig = any(restores_mig(step.action, facts) for step in before_boot)
        patch = repair_taint.node_patch(node, repair_taint.TAINT if held else planned, resetting, released, losing_mig)
        if patch := [*patch, *maintenance_mark.mark_changes(node, turn)]:
            self._cluster.nodes.assume(self._client.edit(NODES, node, patch))
        return bool(patch)

    def evict(self, pods: Sequence[Pod]) -> dict[str, str]:
        """Evict pods in parallel. Returns why each was refused, by UID; empty for those that are leaving."""
        refusals = fan_out(self._evict, pods)
        moving = self._cluster.kubevirt.moves()
        return {
            pod.metadata.uid: move.sentence if refusal and (move := moving(pod)) else refusal
            for pod, refusal in zip(pods, refusals, strict=True)
        }

    def _evict(self, pod: Pod) -> str:
        """Evict one pod.

        Where that could fail the pod's owner, a dry run asks leave and the gang is taken down instead.
        """
        group = self._cluster.groups.store.get(group_key(pod)) if group_id(pod) else None
        if group is None or group.over or epoch_of(pod) != group.status.epoch or not replaces_eviction(group, pod):
            return eviction.evict(self._client, pod)
        if not group.status.admitted:
            return ""
        if not (refusal := eviction.evict(self._client, pod, dry_run=True)):
            ending = AttemptEnd(EndReason.NODE_LOST, f"{pod.spec.node_name} is being drained")
            ending = attributed(ending, group.status.nodes, self._cluster.nodes.store.get, self._cluster.liveness)
            status = job_steps.ended(group, ending, time.time())
            with suppress(Conflict):
                self._cluster.assume(write_status(self._client, group, status))
        return refusal

    def job(self, repair: NodeRepair) -> BatchJob | None:
        """The Job of the step under way, if it has one."""
        step = repair.status.step
        if step is None or step.action in (*CALLS, RepairAction.HOLD):
            return None
        try:
            return self._client.find(BATCH_JOBS, f"{names.REPAIR_NAMESPACE}/{step_jobs.job_name(repair)}")
        except ApiError as error:
            if error.code == 403 and not step.launched:  # creating it will fail too, and say so
                return None
            raise

    def stop(self, job: BatchJob) -> None:
        self._client.delete(BATCH_JOBS, job)

    def launch(self, repair: NodeRepair, access: GpuAccess) -> RepairStatus:
        """Start the step under way, and return the new status. Raises KubeError or WebhookError if a retry may help."""
        status = repair.status
        step = repair.status.steps[-1]
        config = self._cluster.config
        try:
            if step.action in CALLS:
                self._call_webhook(repair)
            else:
                with suppress(Conflict):
                    self._client.create(BATCH_JOBS, step_jobs.job(repair, config, access))
        except webhook.WebhookError as error:
            if not error.final:
                raise
            return step_ended(
                status, StepResult.FAILED, f"the {ACTION_NAMES[step.action]} failed: {error}", time.time()
            )
        except ApiError as error:
            if error.code not in (400, 403, 404, 422):
                raise
            why = f"there is no namespace {names.REPAIR_NAMESPACE}" if isinstance(error, NotFound) else error
            return step_ended(
                status, StepResult.SKIPPED, f"the {ACTION_NAMES[step.action]} was skipped: {why}", time.time()
            )
        return step_launched(status)

    def _call_webhook(self, repair: NodeRepair) -> None:
        self._client.may_write()
        body = {
            "id": step_jobs.job_name(repair),
            "node": repair.spec.node,
            "repair": repair.name,
            "reason": repair.spec.reason,
            "bootId": repair.status.steps[-1].boot_id,
        }
        config = self._cluster.config
        if work := repair.spec.maintenance:
            webhook.post(dict(config.maintenance_webhooks).get(work.webhook, ""), {**body, "maintenance": work.name})
        else:
            webhook.post(config.reimage_webhook or "", body)
