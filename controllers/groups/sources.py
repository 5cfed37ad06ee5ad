"""Reads the source of a GpuGroup: from the caches, or from the API server before a write depends on it."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from controllers.api import names
from controllers.api.gpugroup import GpuGroup
from controllers.cache import ClusterCache
from controllers.groups import derive
from controllers.groups.conventions import OF_JOB, OF_PODS, group_key, is_gated, key_for, rank_order
from controllers.groups.informers import DefinitionLookup
from controllers.groups.kinds import GroupKind, owner_key
from controllers.groups.objects import BATCH_JOBS, BatchJob, Definition
from controllers.groups.owners.model import OwnerChain
from controllers.groups.owners.reader import OwnerReader
from controllers.groups.plan import ObservedGroup
from controllers.kube.client import Client
from controllers.kube.fan_out import fan_out
from controllers.kube.informer import Informer
from controllers.kube.objects import Pod
from controllers.kube.pods import FULL_PODS, FullPod
from controllers.kube.resources import PODS

EVERY_GROUP = "(every group)"  # a key that is no group's


class GroupSources:
    """Watches batch Jobs, gated pods and their owners.

    `changed` is given the key of each group whose source changes.
    """

    def __init__(self, client: Client, cluster: ClusterCache, changed: Callable[[str], None]) -> None:
        self._client = client
        self._cluster = cluster
        self._changed = changed
        seconds = cluster.config.watch_seconds
        # Not among the cluster's informers: without the right to watch Jobs, everything else goes on.
        self.jobs = Informer(
            client, BATCH_JOBS, name="batch-jobs", selectors={"labelSelector": names.QUEUE}, watch_seconds=seconds
        )
        self.catalog = DefinitionLookup(client, Definition, seconds, self._definition_changed)
        self.owners = OwnerReader(client, cluster, changed)
        self._members = cluster.pods.store.index(group_key)
        self._in_full: dict[str, dict[str, FullPod]] = {}  # each group's gated pods, by UID
        self.jobs.store.listen(self._job_changed)
        cluster.pods.store.listen(self._pod_changed)

    def start(self) -> None:
        self.jobs.start()
        self.owners.start()

    def stop(self) -> None:
        self.jobs.stop()
        self.catalog.stop()
        self.owners.stop()

    def group_keys(self) -> set[str]:
        return {*self._members.groups(), *map(_key_of, self.jobs.store.values())}

    def observe(self, key: str, group: GpuGroup | None, *, live: bool = False, listing: bool = False) -> ObservedGroup:
        """What is known of a group. `live` asks the API server for the source, and `listing` for the released pods."""
        namespace, name = key.split("/")
        of_job = name.startswith(OF_JOB)
        job = self._job(f"{namespace}/{name.removeprefix(OF_JOB)}", live) if of_job else None
        pods = self._members[key]
        if of_job:
            pods = [pod for pod in pods if job and pod.owner and pod.owner.uid == job.metadata.uid]
        # A Job's size is not in its pods, and a release is conditional on the pod's version.
        read = self._read(key, [pod for pod in pods if is_gated(pod)], live and not of_job)
        waiting = sorted((pod for pod in read if is_gated(pod) and _can_run(pod)), key=rank_order)
        released = [pod for pod in (*pods, *read) if not is_gated(pod)]
        if group and listing:
            uid = group.metadata.uid
            listed = self._client.list(PODS, namespace, {"labelSelector": f"{names.GROUP_UID}={uid}"})
            released = [pod for pod in released if pod.metadata.labels[names.GROUP_UID] != uid]
            released += [pod for pod in listed if not is_gated(pod)]

        sample = next(chain(waiting, (pod for pod in released if not pod.finished), released), None)
        family = self.owners.family(sample, live=live) if sample and not job else None
        known = family if isinstance(family, OwnerChain) else None
        if known and (known.direct.outcome or known.top.outcome):  # some owners leave their gated pods behind
            waiting = [pod for pod in waiting if owner_key(pod) != known.lineage.key(namespace)]
        lookup = partial(self.catalog.lookup, live=live)
        wanted = None
        if job:
            wanted = derive.of_job(job, lookup)
        elif waiting:
            wanted = derive.of_pods(waiting, released, lookup, family, self.owners.predict_pod)
        top = self.owners.top_of(group, live=live) if group else None
        return ObservedGroup(
            job,
            waiting,
            released,
            wanted,
            self._cluster.liveness,
            self._cluster.in_repair,
            known,
            top,
            node=self._cluster.nodes.store.get,
        )

    def _job(self, key: str, live: bool) -> BatchJob | None:
        if self.jobs.fresh and not live:
            job = self.jobs.store.get(key)
        elif (job := self._client.find(BATCH_JOBS, key)) and names.QUEUE in job.metadata.labels:
            self.jobs.assume(job)
        return job if job and names.QUEUE in job.metadata.labels and not job.metadata.deletion_timestamp else None

    def _read(self, key: str, gated: list[Pod], again: bool) -> list[FullPod]:
        """These pods with the fields that the cache leaves out. Each version is fetched once, unless `again`."""
        known = self._in_full.pop(key, {})
        current = []
        outdated = []
        for pod in gated:
            full = known.get(pod.metadata.uid)
            if full and not again and int(full.metadata.resource_version) >= int(pod.metadata.resource_version):
                current.append(full)
            else:
                outdated.append(pod.key)
        fetched = fan_out(partial(self._client.find, FULL_PODS), outdated)
        current += [pod for pod in fetched if pod and group_key(pod) == key]
        if current:
            self._in_full[key] = {pod.metadata.uid: pod for pod in current}
        return current

    def _job_changed(self, old: BatchJob | None, new: BatchJob | None) -> None:
        if job := new or old:
            self._changed(_key_of(job))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            if key := group_key(pod):
                self._changed(key)

    def _definition_changed(self, kind: GroupKind, definition: Definition) -> None:
        if kind.name == "PodGroup":
            self._changed(key_for(definition.metadata.namespace, OF_PODS, definition.name))
        else:
            self._changed(EVERY_GROUP)


def _key_of(job: BatchJob) -> str:
    return key_for(job.metadata.namespace, OF_JOB, job.name)


def _can_run(pod: Pod) -> bool:
    return not (pod.metadata.deletion_timestamp or pod.finished)
