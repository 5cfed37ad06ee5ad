"""GpuQueue: a team's share of the cluster's GPUs."""

from typing import Annotated, ClassVar

from controllers.api import names
from controllers.api.field_types import LABEL_VALUE_LENGTH, DnsLabel, GpuQuota, Priority
from controllers.api.schema import AGE, Column, Crd, Field, Rule
from controllers.api.workload import TimeLimits
from controllers.kube.objects import KubeObject, KubeStruct
from controllers.kube.resources import Resource
from controllers.util.cards import GpuCount, Holding

TaintKey = Annotated[str, Field(min_length=1, max_length=317)]
MAX_IDLE_POLICY_SECONDS = 30 * 86_400
MAX_TIME_LIMIT_SECONDS = 3650 * 86_400
MAX_MIN_RUN_SECONDS = 30 * 86_400
MAX_HALF_LIFE_SECONDS = 365 * 86_400


class QueueSpec(KubeStruct, frozen=True):
    """A field that is None sets no bound."""

    guaranteed: Annotated[
        GpuQuota,
        Field(
            "GPUs that the queue can always have, taken back from borrowers if need be. What it holds beyond them is "
            "borrowed.",
            server_default=True,
        ),
    ] = 0
    limit: Annotated[
        GpuQuota | None,
        Field("The most GPUs that it may hold, borrowed ones and those of stopping pods included.", unset="no limit"),
    ] = None
    weight: Annotated[
        int,
        Field(
            "Queues borrow idle GPUs in proportion to this. Nothing is evicted for a fair share.",
            server_default=True,
            minimum=1,
            maximum=1_000_000,
        ),
    ] = 1
    namespaces: Annotated[
        tuple[DnsLabel, ...] | None,
        Field("The namespaces whose work may use it. An empty list allows none.", unset="all", max_items=1000),
    ] = None
    max_priority: Annotated[Priority | None, Field("Work of a higher priority waits, and says so.", unset="any")] = None
    allowed_tolerations: Annotated[
        tuple[TaintKey, ...] | None,
        Field(
            "The taint keys that its work may tolerate, besides nvidia.com/gpu and the two that Kubernetes adds. An "
            "empty list allows no others.",
            unset="any",
            max_items=64,
        ),
    ] = None
    default_time_limit_seconds: Annotated[
        int | None,
        Field(
            "The longest that one attempt may run, for work that has no time limit of its own.",
            unset="the maximum",
            minimum=1,
            maximum=MAX_TIME_LIMIT_SECONDS,
        ),
    ] = None
    max_time_limit_seconds: Annotated[
        int | None,
        Field(
            "The longest that any attempt may run. Work that asks for more is refused, or waits and says so.",
            unset="no limit",
            minimum=1,
            maximum=MAX_TIME_LIMIT_SECONDS,
        ),
    ] = None
    count_fractions: Annotated[
        bool, Field("Shares and MIG slices count against the guarantee and the limit, as their fraction of a card.")
    ] = False
    count_foreign_pods: Annotated[
        bool,
        Field("Also count the GPUs that pods hold through other schedulers, in namespaces that have this queue."),
    ] = False
    idle_seconds: Annotated[
        int | None,
        Field(
            "Warn the owner of a GpuJob whose GPUs have all been idle for this long, and then suspend the job.",
            unset="never",
            minimum=1,
            maximum=MAX_IDLE_POLICY_SECONDS,
        ),
    ] = None
    idle_grace_seconds: Annotated[
        int | None,
        Field(
            "The time from that warning to the suspension.", unset="1 hour", minimum=1, maximum=MAX_IDLE_POLICY_SECONDS
        ),
    ] = None
    idle_keep_seconds: Annotated[
        int | None,
        Field(
            "The longest that an owner may hold the idle policy off with one request.",
            unset="1 day",
            minimum=1,
            maximum=MAX_IDLE_POLICY_SECONDS,
        ),
    ] = None
    min_run_seconds: Annotated[
        int | None,
        Field(
            "Each attempt runs this long before it may be preempted. Reservations and maintenance do not wait for it.",
            unset="none",
            minimum=1,
            maximum=MAX_MIN_RUN_SECONDS,
        ),
    ] = None
    time_sharing: Annotated[
        bool,
        Field("After its minimum run time, a long job gives way at a checkpoint to work that has had less GPU time."),
    ] = False
    usage_half_life_seconds: Annotated[
        int | None,
        Field(
            "Its fair share also counts what it has borrowed in the past, which counts half after this long.",
            unset="only the present counts",
            minimum=1,
            maximum=MAX_HALF_LIFE_SECONDS,
        ),
    ] = None

    rules: ClassVar = (
        Rule("!has(self.limit) || self.limit >= self.guaranteed", "must not be less than guaranteed", ".limit"),
        Rule(
            "!has(self.defaultTimeLimitSeconds) || !has(self.maxTimeLimitSeconds) "
            "|| self.defaultTimeLimitSeconds <= self.maxTimeLimitSeconds",
            "must not be more than the maximum time limit",
            ".defaultTimeLimitSeconds",
        ),
        Rule(
            "!has(self.timeSharing) || !self.timeSharing || has(self.minRunSeconds)",
            "must be set for time-sharing",
            ".minRunSeconds",
        ),
    )

    @property
    def turn_seconds(self) -> int:
        """The shortest turn under time-sharing, or 0 if the queue does not share time."""
        return (self.min_run_seconds or 0) * self.time_sharing

    @property
    def time_limits(self) -> TimeLimits | None:
        limits = self.default_time_limit_seconds, self.max_time_limit_seconds
        return TimeLimits(*limits) if any(limits) else None

    def counted_of_foreign(self, held: Holding) -> GpuCount:
        """How much counts against the quota, of what its namespaces hold through other schedulers."""
        return 0 if not self.count_foreign_pods else held.cards if self.count_fractions else held.whole


class PastUsage(KubeStruct, frozen=True):
    """What a queue has borrowed. From `at` on, the average moves towards `borrowed`."""

    average: Annotated[float, Field("The borrowed GPUs at `at`, averaged with the queue's half-life.")] = 0.0
    borrowed: Annotated[float, Field("The GPUs that it borrowed at that time.")] = 0.0
    at: Annotated[float, Field("That time, in Unix time.")] = 0.0


class QueueStatus(KubeStruct, frozen=True):
    past_usage: Annotated[
        PastUsage | None, Field("With `usageHalfLifeSeconds`, what it has borrowed. It is written only now and then.")
    ] = None


class GpuQueue(KubeObject, frozen=True):
    """A team's share of the cluster's GPUs, and who may use it."""

    spec: Annotated[QueueSpec, Field(server_default=True)] = QueueSpec()
    status: QueueStatus = QueueStatus()

    crd: ClassVar = Crd(
        "Cluster",
        short_names=("gq",),
        columns=(
            Column("Guaranteed", ".spec.guaranteed", "integer"),
            Column("Limit", ".spec.limit", "integer"),
            Column("Weight", ".spec.weight", "integer"),
            AGE,
        ),
        max_name_length=LABEL_VALUE_LENGTH,
    )


GPU_QUEUES = Resource(names.API_VERSION, "gpuqueues", "GpuQueue", GpuQueue)
