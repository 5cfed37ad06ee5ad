"""Holds back the deletion of a pod while its log is being saved, and never for long."""

import threading
import time
from collections.abc import Callable, Collection

from controllers.kube.clock import Clock
from controllers.kube.objects import Pod
from controllers.kube.store import Store

HOLD_SECONDS = 3.0
RECHECK_SECONDS = 0.1
KEPT_SECONDS = 600.0  # no event ends the hold of a pod that had gone before it was asked about


class DeletionHolds:
    """Controllers ask this before they delete workers. It holds nothing until a collector sets `is_safe`."""

    def __init__(self, pods: Store[Pod], clock: Clock = time.monotonic) -> None:
        self.is_safe: Callable[[Pod], bool] = lambda _: True  # whether deleting the pod now would lose no line
        self._clock = clock
        self._deadlines: dict[str, float] = {}  # by the pod's UID, the earliest first
        self._lock = threading.Lock()
        pods.listen(self._pod_changed)

    def holds(self, pods: Collection[Pod]) -> bool:
        """Whether to ask again after RECHECK_SECONDS instead of deleting them.

        The hold of them all runs from the first asking, so workers that fall behind in turn cannot prolong it.
        """
        # Every pod is asked about, since that gives its log priority.
        safe = [self.is_safe(pod) for pod in pods]
        if all(safe):
            return False
        with self._lock:
            now = self._clock()
            while self._deadlines and self._deadlines[oldest := next(iter(self._deadlines))] < now - KEPT_SECONDS:
                del self._deadlines[oldest]
            return now < max(self._deadlines.setdefault(pod.metadata.uid, now + HOLD_SECONDS) for pod in pods)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.metadata.uid == old.metadata.uid):
            with self._lock:
                self._deadlines.pop(old.metadata.uid, None)
