"""Brings pods back from providers when the cluster has room, one at a time.

The pod outside is evicted, and the replacement that its controller creates is admitted in the cluster.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from controllers.api import names
from controllers.api.gpugroup import GpuGroup
from controllers.api.provider import VIRTUAL_TAINT, ProviderHealth, dispatch_of
from controllers.cache import ClusterCache
from controllers.capacity.informers import HOME, OUTSIDE, WAITING, CapacityInformers, is_alive
from controllers.capacity.overflow.stay_condition import Stay, StayConditionWriter, StayReason
from controllers.groups import derive
from controllers.groups.conventions import OVERFLOW_GATE
from controllers.groups.informers import DefinitionLookup
from controllers.health.repair.eviction import evict
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.events import EventRecorder
from controllers.kube.objects import NodeSelector, NodeSelectorTerm, ObjectMeta, Pod, condition
from controllers.kube.pods import FULL_PODS, FullPod, NodeAffinity
from controllers.kube.resources import PODS
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.cycle import cycle
from controllers.scheduling.core.model import WorkloadInfo
from controllers.scheduling.explain.explainer import Explainer
from controllers.scheduling.explain.wording import reason_message
from controllers.util.cpu_budget import CpuBudget
from controllers.util.words import duration, some

REPLACEMENT_SECONDS = 2.0
CPU_SHARE = 0.05  # of the worker's time


class OverflowRebalancer:
    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        informers: CapacityInformers,
        scheduler_cache: SchedulerCache,
        catalog: DefinitionLookup,
        events: EventRecorder,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._informers = informers
        self._scheduler_cache = scheduler_cache
        self._events = events
        self._catalog = catalog
        self._conditions = StayConditionWriter(client, cluster)
        self._works: dict[str, WorkloadInfo | None] = {}  # what each owner's pods ask of the scheduler
        self._room_since: dict[str, float] = {}  # by owner
        self._due_at = 0.0
        self._budget = CpuBudget(CPU_SHARE)

    def rebalance(self) -> None:
        """Evict at most one pod that can return, and record on the others why they stay."""
        now = time.time()
        if now < self._due_at or self._budget.rest:
            return
        with self._budget.spending():
            outside = (pod for pod in self._informers.pods[OUTSIDE] if is_alive(pod))
            by_price = sorted(outside, key=lambda pod: (dispatch_of(pod) or (0,))[-1])
            unready = self._unready_at_home()
            permanent = {pod.key: self._permanent_stay(pod, unready) for pod in by_price}
            by_owner = {pod.owner.uid: pod for pod in by_price if pod.owner and not permanent[pod.key]}
            self._works = {
                uid: self._works[uid] if uid in self._works else self._work(pod) for uid, pod in by_owner.items()
            }
            stays = self._unadmitted(now)
            self._room_since = {uid: self._room_since.get(uid, now) for uid in by_owner if uid not in stays}
        delay = self._cluster.config.return_seconds
        busy = self._return_in_progress(now)
        for uid in (uid for uid in reversed(by_owner) if uid not in stays):
            if now - self._room_since[uid] < delay:
                stays[uid] = Stay(StayReason.SETTLING, duration(delay))
            elif busy:
                stays[uid] = Stay(StayReason.AWAITING_TURN)
            elif refused := self._evict(by_owner[uid], now):
                stays[uid] = refused
            else:
                return
        # Until a pod has started, other controllers make conditional writes to it, which ours would make fail.
        started = (pod for pod in by_price if pod.status.start_time)
        self._conditions.write(
            (pod, stay) for pod in started if (stay := permanent[pod.key] or (pod.owner and stays[pod.owner.uid]))
        )

    def _evict(self, pod: Pod, now: float) -> Stay | None:
        refusal = evict(self._client, pod)
        self._due_at = now + REPLACEMENT_SECONDS
        if not refusal:
            self._events.record(PODS, pod, "Returning", "there is room at home for its replacement")
            return None
        stay = Stay(StayReason.EVICTION_REFUSED, refusal)
        self._events.record(PODS, pod, "NotReturned", stay.message)
        return stay

    def _unready_at_home(self) -> dict[str, list[str]]:
        """The names of the opted-in pods in the cluster that are not Ready, by their owner's UID."""
        unready: dict[str, list[str]] = {}
        for pod in self._informers.pods[HOME]:
            if pod.owner and is_alive(pod) and not _is_ready(pod):
                unready.setdefault(pod.owner.uid, []).append(pod.name)
        return unready

    def _permanent_stay(self, pod: Pod, unready: Mapping[str, list[str]]) -> Stay | None:
        """What keeps the pod outside however much room the cluster has, or None."""
        # A Job's pod would lose its work, and a bare pod its life.
        if not pod.owner or pod.owner.kind not in ("ReplicaSet", "StatefulSet"):
            return Stay(StayReason.NOT_REPLACEABLE)
        if pod.owner.kind == "StatefulSet":  # it is not replaced until its provider has said that it has stopped
            provider = self._informers.providers.store.get((dispatch_of(pod) or [""])[0])
            if provider is None or provider.status.health is ProviderHealth.UNKNOWN:
                return Stay(StayReason.PROVIDER_UNKNOWN)
        # An owner whose pods do not get ready at home keeps those that serve outside.
        failing = unready.get(pod.owner.uid)
        return Stay(StayReason.UNREADY_AT_HOME, some(sorted(failing))) if failing else None

    def _work(self, pod: Pod) -> WorkloadInfo | None:
        full = self._client.get(FULL_PODS, pod.key)
        wanted = derive.of_pods([_unpinned(full)], (), lambda kind, key: self._catalog.lookup(kind, key, live=True))
        workload = self._scheduler_cache.trial(
            GpuGroup(ObjectMeta(pod.name, pod.metadata.namespace), spec=wanted.spec), time.time()
        )
        return workload and replace(workload, may_preempt=False)

    def _unadmitted(self, now: float) -> dict[str, Stay]:
        """The owners whose next pod would not be admitted now, after all waiting workloads have had their turn."""
        if not self._works:
            return {}
        state = self._scheduler_cache.snapshot(now).state
        ageing = self._cluster.config.ageing_seconds
        works = {uid: replace(workload, created=now) for uid, workload in self._works.items() if workload}
        for workload in works.values():
            state.submit(workload)
        explainer = Explainer(state, cycle(state, now, ageing), now, ageing)
        reasons = {
            uid: reason_message(explainer.why(workload))
            for uid, workload in works.items()
            if workload.id not in state.running
        }
        reasons |= dict.fromkeys(self._works.keys() - works.keys(), "it cannot be queued")
        return {uid: Stay(StayReason.NOT_ADMITTED, why) for uid, why in reasons.items()}

    def _return_in_progress(self, now: float) -> bool:
        """Whether a pod is already returning.

        A pod that is stopping at an unreachable provider, or that never becomes Ready, does not hold up the others for
        long.
        """
        pods = self._informers.pods
        config = self._cluster.config
        seen = {
            each.name
            for each in self._informers.providers.store.values()
            if each.status.health is not ProviderHealth.UNKNOWN
        }
        if any(pod.metadata.deletion_timestamp and (dispatch_of(pod) or [""])[0] in seen for pod in pods[OUTSIDE]):
            return True

        def is_starting(pod: Pod, delay: float) -> bool:
            young = now - parse_timestamp(pod.metadata.creation_timestamp or "") < delay
            return young and is_alive(pod) and not _is_ready(pod)

        starting = (is_starting(pod, config.overflow_timeout) for pod in pods[HOME])
        return any(starting) or any(is_starting(pod, config.start_timeout) for pod in pods[WAITING])


def _is_ready(pod: Pod) -> bool:
    return condition(pod.status.conditions, "Ready").status == "True"


def _unpinned(pod: FullPod) -> FullPod:
    """The pod as its replacement will be: behind the gate, and without our node affinity and toleration."""
    terms = (term.without_pin(names.VIRTUAL_NODE) for term in pod.spec.node_terms)
    unpinned = NodeAffinity(NodeSelector(tuple(term for term in terms if term != NodeSelectorTerm())))
    spec = msgspec.structs.replace(
        pod.spec,
        scheduling_gates=(OVERFLOW_GATE,),
        affinity=msgspec.structs.replace(pod.spec.affinity, node_affinity=unpinned),
        tolerations=tuple(each for each in pod.spec.tolerations if each.key != VIRTUAL_TAINT.key),
    )
    return msgspec.structs.replace(pod, spec=spec)
