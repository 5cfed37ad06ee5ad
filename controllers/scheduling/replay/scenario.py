"""What a person wants to have been different, and a trace with those changes made."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Literal

import msgspec

from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.replay.history import Trace
from controllers.scheduling.replay.nodes import ListedNode


class QuotaChange(msgspec.Struct, frozen=True):
    """A queue's whole quota, in place of the recorded one."""

    name: str
    guaranteed: int = 0
    limit: int | None = None
    weight: int = 1

    def applied_to(self, spec: QueueSpec) -> QueueSpec:
        return msgspec.structs.replace(spec, guaranteed=self.guaranteed, limit=self.limit, weight=self.weight)


class NodeChange(msgspec.Struct, frozen=True):
    """More nodes of a kind that the cluster had, or with a negative `add` fewer."""

    model: str
    gpus: int
    add: int


class Scenario(msgspec.Struct, frozen=True, rename="camel"):
    policy: Literal["default", "first-free", "time-sharing"] = "default"
    queues: tuple[QuotaChange, ...] = ()
    nodes: tuple[NodeChange, ...] = ()
    all_checkpoint: bool = False


def changed(trace: Trace, scenario: Scenario) -> Trace:
    quotas = {each.name: each.applied_to(trace.queues.get(each.name, QueueSpec())) for each in scenario.queues}
    nodes = list(trace.nodes)
    for change in scenario.nodes:
        alike = [node for node in trace.nodes if (node.model, node.gpus) == (change.model, change.gpus)]
        if change.add < 0:
            gone = {node.name for node in alike[change.add :]}
            nodes = [node for node in nodes if node.name not in gone]
        elif alike:
            nodes += list(islice(_more_like(alike, nodes), change.add))
    jobs = [replace(job, checkpoints=True) for job in trace.jobs] if scenario.all_checkpoint else trace.jobs
    return replace(trace, nodes=nodes, queues={**trace.queues, **quotas}, jobs=jobs)


def _more_like(alike: Sequence[ListedNode], listed: Sequence[ListedNode]) -> Iterator[ListedNode]:
    """Copies of the most usual of these nodes, in new domains that are as large as their largest."""

    def plain(node: ListedNode) -> ListedNode:
        """The node without its name and its domain, which labels may repeat."""
        labels = tuple((key, "" if value == node.domain else value) for key, value in node.labels if value != node.name)
        return node._replace(name="", domain="", labels=labels)

    usual = Counter(map(plain, alike)).most_common(1)[0][0]
    domain, size = Counter(node.domain for node in alike).most_common(1)[0]
    repeating = {key for node in alike for key, value in node.labels if value and value == node.domain}
    taken = {name for node in listed for name in (node.name, node.domain)}
    node_names = (name for n in count(1) if (name := f"added-{n}") not in taken)
    for new_domain in (name for n in count(1) if (name := f"added-domain-{n}") not in taken):
        labels = tuple((key, new_domain if key in repeating else value) for key, value in usual.labels)
        for node_name in islice(node_names, size):
            yield usual._replace(name=node_name, domain=new_domain if domain else "", labels=labels)
