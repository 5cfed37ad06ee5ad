"""The loop that plans all health checks: it judges results, raises their signals, and creates and starts runs."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from controllers.api.checklog import CHECK_LOGS, CheckLog, CheckState
from controllers.api.healthcheck import (
    CHECK_RUNS,
    HEALTH_CHECKS,
    CheckRun,
    CheckRunSpec,
    CheckRunStatus,
    HealthCheck,
    HealthCheckStatus,
    RunPhase,
    run_manifest,
)
from controllers.api.noderepair import NodeRepair
from controllers.api.signal_kinds import Grade
from controllers.api.signal_rules import BAD_LINK, CHECK_FAILED, SLOW_OUTLIER
from controllers.api.signals import rule_signal
from controllers.cache import ClusterCache
from controllers.health.checks import records, retention
from controllers.health.checks.comparison import Comparison, records_of
from controllers.health.checks.draft import GATES, CheckPlan, CheckSnapshot, GivenUp
from controllers.health.checks.judgement import Judgement
from controllers.health.checks.pairing import Domain
from controllers.health.checks.planning import plan
from controllers.health.checks.schedule import wanted_nodes
from controllers.health.checks.standing import is_fault
from controllers.health.checks.targets import target_of
from controllers.health.checks.writer import CheckWriter
from controllers.health.diagnosis import acceptance
from controllers.health.raising import raise_signal
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp
from controllers.kube.controller import Controller, run_logged
from controllers.kube.objects import Node
from controllers.scheduling.cache import SchedulerCache
from controllers.scheduling.core.state import SchedulingState
from controllers.util.cpu_budget import CpuBudget

# There is one key, so no two runs are ever given the same node.
PLAN = "plan"
IDLE_SECONDS = 3.0
CPU_SHARE = 0.1  # of this process, however large the fleet
SECONDS_A_PASS = 5.0
_RULES = {CheckState.FAILED: CHECK_FAILED, CheckState.SLOW: SLOW_OUTLIER, CheckState.BAD_LINK: BAD_LINK}

Write = Callable[[], object]


class CheckController:
    def __init__(
        self, client: Client, cluster: ClusterCache, scheduler_cache: SchedulerCache, enabled: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._scheduler_cache = scheduler_cache
        self._writer = CheckWriter(client, cluster)
        self._comparisons: dict[str, Comparison] = {}
        self._budget = CpuBudget(CPU_SHARE)
        self._tainted = cluster.nodes.store.view(acceptance.is_tainted)
        self.controller = Controller("checks", self.reconcile, enabled)
        for informer in (cluster.checks, cluster.check_runs, cluster.check_logs):
            informer.store.listen(lambda _old, _new: self.resync())
        cluster.nodes.store.listen(self._node_changed)
        cluster.repairs.store.listen(self._repair_changed)

    def resync(self) -> None:
        self.controller.add(PLAN)

    def reconcile(self, _key: str) -> float | None:
        cluster = self._cluster
        if not any(len(each.store) for each in (cluster.checks, cluster.check_runs, cluster.check_logs)):
            return None
        if rest := self._budget.rest:
            return rest
        # A run's result is stored before its end, so reading the runs first never shows an end without its result.
        runs, logs, checks = cluster.check_runs.known(), cluster.check_logs.known(), cluster.checks.known()
        if runs is None or logs is None or checks is None or not cluster.repairs.fresh or cluster.monitor.starting:
            return 1.0
        now = time.time()
        with self._budget.spending():
            decided = plan(self._snapshot(checks, runs, logs), now, cluster.config.driver_timeout)
            writes = [*self._writes(decided, checks, logs, now), *self._tidying(checks, runs, logs, now)]
        until = time.monotonic() + SECONDS_A_PASS
        for write in writes:
            run_logged("planning health checks", write)  # one that is refused must not hold up the others
            if time.monotonic() > until:
                return 0.0
        return IDLE_SECONDS

    def _snapshot(
        self, checks: Mapping[str, HealthCheck], runs: Mapping[str, CheckRun], logs: Mapping[str, CheckLog]
    ) -> CheckSnapshot:
        cluster = self._cluster
        comparisons = {}
        for name, check in checks.items():
            found, old = records_of(check, logs.values()), self._comparisons.get(name)
            comparisons[name] = old if old and (old.check, old.records) == (check, found) else Comparison(check, found)
        self._comparisons = comparisons
        nodes = {node.name for node in (*cluster.gpu_nodes.values(), *self._tainted.values())}
        nodes.update(cluster.devices.nodes())
        nodes.update(each.spec.node for each in cluster.open_repairs["holding"])
        targets = {name: target for name in sorted(nodes) if (target := target_of(cluster, name))}
        read = partial(_read_scheduler, pairs=any(check.spec.pair for check in checks.values()))
        wanted, domains = self._scheduler_cache.inspect(read, timeout=5) or (set(targets), {})
        return CheckSnapshot(comparisons, targets, list(runs.values()), wanted, domains)

    def _writes(
        self, decided: CheckPlan, checks: Mapping[str, HealthCheck], logs: Mapping[str, CheckLog], now: float
    ) -> Iterator[Write]:
        for name, check in checks.items():
            yield partial(self._write_status, check, decided.problems[name], now)
        for check, node, judgement in decided.judged:
            yield partial(self._judge, check, logs[node], judgement)
        for run in decided.delete:
            yield partial(self._client.delete, CHECK_RUNS, run)
        for given_up in decided.give_up:
            yield partial(self._give_up, given_up, checks.get(given_up.run.spec.check), now)
        for run, nodes in decided.start:
            revision = checks[run.spec.check].spec.revision
            status = CheckRunStatus(RunPhase.RUNNING, "", nodes, revision, format_timestamp(now))
            yield partial(self._writer.status, run, status)
        for spec in decided.create:
            yield partial(self._create, spec)
        for run, reason in decided.waiting:
            yield partial(self._writer.status, run, CheckRunStatus(RunPhase.PENDING, reason))

    def _tidying(
        self, checks: Mapping[str, HealthCheck], runs: Mapping[str, CheckRun], logs: Mapping[str, CheckLog], now: float
    ) -> Iterator[Write]:
        for run in retention.expired_runs(runs.values(), now):
            yield partial(self._client.delete, CHECK_RUNS, run)
        known = {*checks, *self._cluster.checks.unreadable}
        for name, log in logs.items():
            kept = retention.kept_records(log, known, self._cluster.nodes.store.get(name) is not None, now)
            if not kept:
                yield partial(self._client.delete, CHECK_LOGS, log)
            elif kept != log.spec.checks:
                yield partial(self._writer.records, name, log, kept)

    def _write_status(self, check: HealthCheck, problem: str, now: float) -> None:
        since = check.scope_since or format_timestamp(int(now))  # a Node's creation time has no fraction either
        status = HealthCheckStatus(problem, check.metadata.generation, check.spec.scope, since)
        if status != check.status:
            self._cluster.checks.assume(self._client.write_status(HEALTH_CHECKS, check, status))

    def _judge(self, check: HealthCheck, log: CheckLog, judgement: Judgement) -> None:
        """The signal is raised before the record says so. After a crash in between, it is refused as a duplicate."""
        node = log.name
        if (record := log.record(check.name)) is None or self._cluster.check_logs.store.get(node) != log:
            return
        # A repair that waits for this check reads the record itself.
        awaited = check.spec.after_repair and any(each.awaits_checks for each in self._cluster.repairs_by_node[node])
        fault = is_fault(check, record)
        if (rule := _RULES.get(judgement.state)) and not (awaited and fault):
            grade = Grade.FAULT if fault and rule.grade is not Grade.FAULT else None
            signal = rule_signal(
                rule, node, record.tested, f"the check {check.name}: {judgement.message}", judgement.device, grade
            )
            raise_signal(self._client, signal, f"{check.name} {record.tested_at}")
        self._writer.record(node, log, judgement.applied_to(record))

    def _give_up(self, given_up: GivenUp, check: HealthCheck | None, now: float) -> None:
        run, message, waived = given_up
        if check and run.spec.trigger in GATES:
            change = records.with_waiver if waived else records.with_not_run
            self._writer.count(run, run.spec.node, partial(change, run=run, check=check, message=message, now=now))
        self._writer.end(run, RunPhase.NOT_RUN, message, now)

    def _create(self, spec: CheckRunSpec) -> None:
        self._cluster.check_runs.assume(self._client.create(CHECK_RUNS, run_manifest(spec)))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and acceptance.is_tainted(new) and len(self._cluster.checks.store):
            self.resync()

    def _repair_changed(self, _old: NodeRepair | None, new: NodeRepair | None) -> None:
        if new and new.awaits_checks:
            self.resync()


def _read_scheduler(state: SchedulingState, pairs: bool) -> tuple[set[str], dict[str, Domain]]:
    """The nodes that waiting work wants and, if `pairs`, each node's place in the network."""
    layout = state.fleet.layout
    widest_first = layout.levels()[-2:0:-1]
    domains = {
        name: tuple(str(level.domain_of[node]) for level in widest_first if level.labelled[node])
        for node, name in enumerate(layout.names if pairs else ())
    }
    return wanted_nodes(state), domains
