"""Why a pod stays outside, told in a condition of the pod."""

import time
from collections.abc import Iterable
from enum import StrEnum
from functools import partial
from itertools import islice
from typing import NamedTuple

from controllers.capacity import statuses
from controllers.cluster import Cluster
from controllers.kube import names
from controllers.kube.client import Client
from controllers.kube.loop import attempt
from controllers.kube.objects import Pod, condition

STAYING = f"{names.GROUP}/StaysOutside"
WRITES_A_LOOK = 20
REWORD_SECONDS = 10.0  # the numbers in a message change with every pod at home


class Hindrance(StrEnum):
    """The condition's reasons."""

    NOT_REPLACEABLE = "NotReplaceable"
    PROVIDER_UNKNOWN = "ProviderUnknown"
    UNREADY_AT_HOME = "UnreadyAtHome"
    NOT_ADMITTED = "NotAdmitted"
    SETTLING = "Settling"
    AWAITING_TURN = "AwaitingTurn"
    EVICTION_REFUSED = "EvictionRefused"


_WORDS = {
    Hindrance.NOT_REPLACEABLE: "it finishes outside, since only pods of ReplicaSets and StatefulSets are brought home",
    Hindrance.PROVIDER_UNKNOWN: "it stays outside until its provider can be reached to stop it",
    Hindrance.UNREADY_AT_HOME: "it stays outside while pods of its owner are not Ready at home: {}",
    Hindrance.NOT_ADMITTED: "it stays outside, since its replacement would wait at home: {}",
    Hindrance.SETTLING: "there is room at home, and it returns once that has lasted for {}",
    Hindrance.AWAITING_TURN: "there is room at home, but pods return one at a time, and another is on its way",
    Hindrance.EVICTION_REFUSED: "there is room at home, but {}",
}


class Stay(NamedTuple):
    hindrance: Hindrance
    detail: str = ""

    @property
    def message(self) -> str:
        return _WORDS[self.hindrance].format(self.detail)


class StayNotices:
    def __init__(self, client: Client, cluster: Cluster) -> None:
        self._client, self._cluster = client, cluster
        self._told_at: dict[str, float] = {}

    def write(self, stays: Iterable[tuple[Pod, Stay]]) -> None:
        """Those that were told longest ago go first, so that each has its turn however many there are."""
        ordered = sorted(stays, key=lambda each: self._told_at.get(each[0].key, 0))
        self._told_at = {pod.key: self._told_at.get(pod.key, 0) for pod, _ in ordered}
        for pod, stay in islice((each for each in ordered if self._is_due(*each)), WRITES_A_LOOK):
            self._told_at[pod.key] = time.time()
            attempt(f"saying why {pod.key} stays outside", partial(self._tell, pod, stay))

    def _is_due(self, pod: Pod, stay: Stay) -> bool:
        told, rested = condition(pod.status.conditions, STAYING), time.time() > self._told_at[pod.key] + REWORD_SECONDS
        return told.reason != stay.hindrance or (rested and told.message != stay.message)

    def _tell(self, pod: Pod, stay: Stay) -> None:
        said = {"type": STAYING, "status": "True", "reason": stay.hindrance.value, "message": stay.message}
        self._cluster.pods.remember(statuses.write(self._client, pod, {"conditions": [said]}))
