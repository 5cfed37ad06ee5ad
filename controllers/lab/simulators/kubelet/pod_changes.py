"""Lets a thread sleep until a pod changes, or another worker of its gang does."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from controllers.kube.store import Store
from controllers.lab.simulators.kubelet.pods import LabPod


class PodChanges:
    def __init__(self, pods: Store[LabPod]) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, set[threading.Event]] = {}
        pods.listen(self._pod_changed)

    @contextmanager
    def of(self, pod: LabPod) -> Iterator[threading.Event]:
        """An event that each change sets. It begins set, since `pod` may be out of date already."""
        changed = threading.Event()
        changed.set()
        key = _key(pod)
        with self._lock:
            self._waiting.setdefault(key, set()).add(changed)
        try:
            yield changed
        finally:
            with self._lock:
                self._waiting[key].remove(changed)
                if not self._waiting[key]:
                    del self._waiting[key]

    def _pod_changed(self, old: LabPod | None, _: LabPod | None) -> None:
        if old:
            with self._lock:
                for changed in self._waiting.get(_key(old), ()):
                    changed.set()


def _key(pod: LabPod) -> str:
    return pod.attempt or pod.key
