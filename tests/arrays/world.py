"""An array and its copies as plain values, with a leader that can die at any write."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from controllers.api.workload import Explanation
from controllers.arrays.copies import may_start
from controllers.arrays.lifecycle import ObservedArray, decide
from controllers.arrays.progress import Progress
from controllers.jobs import status as steps
from controllers.jobs.holds import with_holds
from controllers.jobs.status import AttemptEnd, EndReason
from tests.support.builders import NOW, job, worker


class World:
    def __init__(self, size, parallelism=None, **spec):
        self.array = job("sweep", array={"count": size, "parallelism": parallelism}, maxRestarts=0, **spec)
        self.copies = {}
        self.departed = {}
        self.others = {}
        self.refusal = ""
        self.pods = {}  # by the name of their copy
        self.starts = Counter()  # of copies, by index
        self._serial = count()

    @property
    def status(self):
        return self.array.status

    @property
    def progress(self):
        return Progress.of(self.array)

    @property
    def now(self):
        return NOW + next(self._serial)

    def plan(self):
        named = self.others | {copy.name: copy for copy in self.copies.values()}
        observed = ObservedArray(dict(self.copies), self.departed, named.get, self.refusal, pods_of=self._pods_of)
        return decide(self.array, observed, self.now)

    def writes(self):
        """Reconcile once, and yield before each write."""
        for copy in self.plan().create:
            yield
            assert copy.array_index not in self.copies
            self.copies[copy.array_index] = replace(copy, metadata=replace(copy.metadata, uid=str(self.now)))
        plan = self.plan()
        yield
        self.array = replace(self.array, status=plan.status)
        self.departed = {index: copy for index, copy in self.departed.items() if index in self.progress.active}
        for copy in plan.edit:
            yield
            self.copies[copy.array_index] = self._obeying(copy)
        for copy in plan.delete:
            yield
            self.delete(copy.array_index)

    def settle(self):
        for _ in range(3):
            list(self.writes())
        return self

    def edit(self, **spec):
        metadata = replace(self.array.metadata, generation=self.array.metadata.generation + 1)
        self.array = replace(self.array, metadata=metadata, spec=replace(self.array.spec, **spec))
        return self

    def retry(self):
        return self.edit(array=replace(self.array.spec.array, retry=self.array.spec.array.retry + 1))

    def admit(self, most=1_000_000):
        ready = [copy for _, copy in sorted(self.copies.items()) if copy.queued and may_start(copy, self.array)]
        for copy in ready[:most]:
            self.starts[copy.array_index] += not copy.status.epoch
            self._put(copy, steps.running(steps.admitted(copy, ("a1",), "a1", self.now), self.now))
        return self

    def start_slowly(self, index, reason):
        """Admit a copy, whose kubelet gives this reason for not running it yet."""
        copy = self.copies[index]
        copy = replace(copy, status=steps.admitted(copy, ("a1",), "a1", self.now))
        waiting = [{"name": "worker", "state": {"waiting": {"reason": reason}}}]
        self.pods[copy.name] = [worker(copy, 0, "Pending", containerStatuses=waiting)]
        self._put(copy, steps.with_message(copy.status, f"starting on a1; worker 0: {reason}"))
        return self

    def suspend_copy(self, index):
        copy = self.copies[index]
        self.copies[index] = self._obeying(replace(copy, spec=replace(copy.spec, suspend=True)))
        return self

    def explain(self, index, reason, message):
        copy = self.copies[index]
        self._put(copy, steps.waiting(copy, reason, message, self.now, Explanation(1, "wait")))

    @property
    def running(self):
        return [index for index, copy in sorted(self.copies.items()) if copy.status.admitted and not copy.over]

    def end(self, *indexes, well=True):
        ending = AttemptEnd(EndReason.SUCCEEDED if well else EndReason.WORKER_FAILED, "it ended", output="secret")
        for copy in map(self.copies.get, indexes):
            self._put(copy, steps.ended(copy, ending, self.now))
        return self

    def delete(self, index):
        copy = self.copies.pop(index)
        if index in self.progress.active:
            self.departed[index] = copy
        return self

    def run_out(self, fails=lambda index: False):
        for _ in range(self.array.spec.array.count + 2):
            if self.settle().status.finished:
                return self
            for index in self.admit().running:
                self.end(index, well=not fails(index))
        raise AssertionError(self.status)

    def _pods_of(self, copy):
        return self.pods.get(copy.name, ())

    def _put(self, copy, status):
        self.copies[copy.array_index] = replace(copy, status=status)

    def _obeying(self, copy):
        if copy.spec.suspend and copy.status.admitted:
            stopped = steps.ended(copy, AttemptEnd(EndReason.SUSPENDED, "suspended"), self.now)
            copy = replace(copy, status=replace(stopped, nodes=()))
        return replace(copy, status=with_holds(copy, self.others.get, self.now))
