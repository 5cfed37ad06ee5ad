"""The database holds only what Kubernetes cannot. Each feature's models are in a module of its name."""

from dashboard.models.artifacts import Run, StoreLock, Sweep, Tag, Upload
from dashboard.models.auth import Access, DeviceCode, Display, Identity, LoginFailure, LoginLink, Role, Token, digest
from dashboard.models.cluster import (
    GpuClaim,
    GpuJob,
    GpuQueue,
    GpuReservation,
    MachinePool,
    Maintenance,
    Node,
    NodeRepair,
    Provider,
    SharedQuota,
    Site,
    Team,
    VirtualMachine,
)
from dashboard.models.core import AuditEntry, Receipt
from dashboard.models.history import AttemptRecord, JobRecord
from dashboard.models.logs import JobLog, LogGarbage, LogSegment, PodLog
from dashboard.models.notifications import Delivery, Destination, OutboxEvent, Subscription
from dashboard.models.rewind import Incident, RecordFrame, RecordSpan
from dashboard.models.submit import JobTemplate
from dashboard.models.telemetry import TelemetryFrame
from dashboard.models.usage import (
    AttemptUsage,
    CountedDay,
    Loss,
    NodeWork,
    Price,
    SiteEntry,
    UsageBook,
    UsageDay,
    UsageMinute,
    WaitDay,
)
from dashboard.models.vms import PastMigration
from dashboard.models.whatif import ClusterShape, ForeignPodRecord, WhatIfRun

__all__ = [
    "Access",
    "AttemptRecord",
    "AttemptUsage",
    "AuditEntry",
    "ClusterShape",
    "CountedDay",
    "Delivery",
    "Destination",
    "DeviceCode",
    "Display",
    "ForeignPodRecord",
    "GpuClaim",
    "GpuJob",
    "GpuQueue",
    "GpuReservation",
    "Identity",
    "Incident",
    "JobLog",
    "JobRecord",
    "JobTemplate",
    "LogGarbage",
    "LogSegment",
    "LoginFailure",
    "LoginLink",
    "Loss",
    "MachinePool",
    "Maintenance",
    "Node",
    "NodeRepair",
    "NodeWork",
    "OutboxEvent",
    "PastMigration",
    "PodLog",
    "Price",
    "Provider",
    "Receipt",
    "RecordFrame",
    "RecordSpan",
    "Role",
    "Run",
    "SharedQuota",
    "Site",
    "SiteEntry",
    "StoreLock",
    "Subscription",
    "Sweep",
    "Tag",
    "Team",
    "TelemetryFrame",
    "Token",
    "Upload",
    "UsageBook",
    "UsageDay",
    "UsageMinute",
    "VirtualMachine",
    "WaitDay",
    "WhatIfRun",
    "digest",
]
