"""How far an array has come: its status as sets of indexes."""

from dataclasses import dataclass, replace

from controllers.api.arrays import ArraySpec, ArrayStatus
from controllers.api.gpujob import GpuJob
from controllers.api.index_sets import IndexSet
from controllers.util.words import some

# An array makes no more copies while none has succeeded, this many have failed, and so few of the rest run. Failures
# come sooner than successes, so their number alone would stop a sound sweep.
FUSE_FAILURES = 50
FUSE_FAILURES_PER_RUNNING = 3


@dataclass(frozen=True)
class Progress:
    """`succeeded`, `failed`, `active` and `unmade` divide the indexes among them."""

    spec: ArraySpec
    succeeded: IndexSet
    failed: IndexSet
    active: IndexSet
    running: IndexSet
    retried: IndexSet
    retry: int
    last_failure: str

    @classmethod
    def of(cls, array: GpuJob) -> "Progress":
        status = array.status.array or ArrayStatus()
        texts = (status.succeeded, status.failed, status.active, status.running, status.retried)
        succeeded, failed, active, running, retried = map(IndexSet.parse, texts)
        spec = array.spec.array or ArraySpec()
        return cls(spec, succeeded, failed, active, running, retried, status.retry, status.last_failure)

    def as_status(self) -> ArrayStatus:
        sets = (self.succeeded, self.failed, self.active, self.running, self.retried)
        succeeded, failed, active, running, retried = map(str, sets)
        return ArrayStatus(succeeded, failed, active, running, retried, self.retry, self.last_failure)

    @property
    def unmade(self) -> IndexSet:
        return IndexSet.below(self.spec.count) - self.succeeded - self.failed - self.active

    @property
    def parallelism(self) -> int:
        return self.spec.parallelism or self.spec.count

    @property
    def fuse_blown(self) -> bool:
        limit = max(FUSE_FAILURES, FUSE_FAILURES_PER_RUNNING * len(self.running))
        return not self.succeeded and len(self.failed) >= limit and bool(self.unmade)

    @property
    def to_come(self) -> int:
        """How many more copies would be in line now, if all were made at once."""
        return 0 if self.fuse_blown else max(0, min(len(self.unmade), self.parallelism - len(self.active)))

    def with_success(self, index: int) -> "Progress":
        done = IndexSet.of([index])
        return replace(self, succeeded=self.succeeded | done, active=self.active - done)

    def with_failure(self, index: int, why: str) -> "Progress":
        done = IndexSet.of([index])
        return replace(self, failed=self.failed | done, active=self.active - done, last_failure=f"index {index}: {why}")

    def with_retry(self) -> "Progress":
        retried = self.retried | self.failed
        return replace(self, failed=IndexSet(), retried=retried, retry=self.spec.retry, last_failure="")

    def in_words(self, rest: str = "waiting") -> str:
        """The counts. `rest` is the word for the indexes that neither run nor have ended."""
        counts = {"succeeded": len(self.succeeded), "failed": len(self.failed), "running": len(self.running)}
        counts[rest] = self.spec.count - sum(counts.values())
        parts = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
        return f"{copies(self.spec.count)}: {parts}"


def copies(number: int) -> str:
    return f"{number:,} {'copy' if number == 1 else 'copies'}"


def indexes(found: IndexSet) -> str:
    """Such as `index 4`, or `indexes 0-3, 7 and 9`."""
    ranges = found.ranges()
    listed = some(ranges, 8) if len(ranges) <= 8 else f"{', '.join(ranges[:8])} and others"
    return f"{'index' if len(found) == 1 else 'indexes'} {listed}"
