"""Which namespaces have a queue of their own, and the GPUs that they hold through other schedulers."""

from collections.abc import Mapping, Sequence

from controllers.api.namespace_queues import queue_of_namespace
from controllers.kube.objects import KubeObject
from controllers.scheduling.core.model import ForeignPod
from controllers.util.cards import Holding

PodsByNode = Sequence[Sequence[ForeignPod]]


class Teams:
    """Both of its inputs are replaced when they change, and never edited, so it works only on those that are new."""

    def __init__(self) -> None:
        self._namespaces: Mapping[str, KubeObject] = {}
        self._queues: dict[str, str] = {}  # by namespace
        self._pods: PodsByNode = ()
        self._foreign: dict[str, Holding] = {}

    def update(self, namespaces: Mapping[str, KubeObject]) -> bool:
        """Returns whether some namespace has another queue than it had."""
        if namespaces is self._namespaces:
            return False
        self._namespaces = namespaces
        before = self._queues
        self._queues = {name: queue for name, each in namespaces.items() if (queue := queue_of_namespace(each))}
        self._pods = ()
        return self._queues != before

    def foreign(self, pods: PodsByNode) -> Mapping[str, Holding]:
        """What these pods hold, by their namespaces' queues."""
        if pods is not self._pods:
            self._pods = pods
            self._foreign = {}
            for pod in (pod for on_node in pods for pod in on_node) if self._queues else ():
                if queue := self._queues.get(pod.pod.partition("/")[0]):
                    held = self._foreign.get(queue, Holding())
                    self._foreign[queue] = Holding(held.cards + pod.cards, held.whole + pod.whole)
        return self._foreign
