"""Everything that one worker process runs, wired together. `dashboard.celery` starts and stops it."""

from functools import partial

from django.conf import settings

from controllers.kube.client import Client
from controllers.kube.controller import Runnable, Ticker
from controllers.manager import Manager
from controllers.metrics import ManagerMetrics
from controllers.util import allocator
from dashboard.artifacts.code import CodeKeeper
from dashboard.artifacts.tasks import SCHEDULE_CHECK_SECONDS, queue_scheduled_collection
from dashboard.auth import job_tokens
from dashboard.core import connections
from dashboard.core.readiness import DatabaseCheck
from dashboard.core.worker_health import WorkerHealth
from dashboard.core.worker_probes import ProbeServer
from dashboard.feeds.publisher import Publisher
from dashboard.history.recorder import HistoryRecorder
from dashboard.history.retention import FinishedJobRemover
from dashboard.idle.loops import idle_loops
from dashboard.logs.saving import saving_loops
from dashboard.notifications.notifier import Notifier
from dashboard.rewind.incidents import IncidentRecorder
from dashboard.rewind.recorder import FeedRecorder
from dashboard.usage.exchange import SiteExchange
from dashboard.whatif.recorder import WorkloadRecorder

TOKEN_EXPIRY_SECONDS = 30
RELEASE_MEMORY_SECONDS = 60


class Worker:
    """The controllers' manager, and the loops beside it that need SQL or Redis."""

    def __init__(self) -> None:
        allocator.share_arenas()
        client = connections.kube()
        issue_token = partial(job_tokens.issue_token, kube=client)
        config = connections.controller_config()
        self.manager = manager = Manager(client, config, issue_token, job_tokens.early_token, job_tokens.issue_batch)
        token_expiry = Ticker("tokens", TOKEN_EXPIRY_SECONDS, lambda: job_tokens.expire_tokens(manager.cluster))
        sites = SiteExchange(client, manager)
        collection = Ticker(
            "artifact collection", SCHEDULE_CHECK_SECONDS, lambda: queue_scheduled_collection(manager.elector.leading)
        )
        notifier = Notifier(manager.cluster, lambda: manager.elector.leading)
        database = DatabaseCheck()

        recorder = FeedRecorder(settings.RECORD_HOURS, settings.RECORD_MB)
        publisher = Publisher(manager, connections.bus(), recorder=recorder, can_record=lambda: not database.failing)
        incidents = IncidentRecorder(manager.cluster, enabled=lambda: publisher.feeds.publishing)
        feed_loops: list[Runnable] = [publisher.feeds, incidents, recorder, publisher]

        health = WorkerHealth(manager, database, lambda: publisher.cut_off)
        probes: list[Runnable] = []
        if settings.WORKER_PROBES[1]:
            metrics = ManagerMetrics(manager)
            probes = [ProbeServer(settings.WORKER_PROBES, health.failing, metrics.page, settings.WORKER_METRICS_TOKEN)]
        sql_loops: list[Runnable] = [token_expiry, sites, collection, notifier]
        self._runnables: list[Runnable] = [manager, *sql_loops, *feed_loops, health, *probes]
        self._runnables[:0] = _history_loops(manager)  # they stop last, and so record the last changes
        self._runnables += idle_loops(publisher.feeds)
        self._runnables.append(Ticker("memory", RELEASE_MEMORY_SECONDS, allocator.release_free_pages))
        if settings.SAVE_LOGS:
            self._runnables += saving_loops(manager)

    def start(self) -> None:
        for runnable in self._runnables:
            runnable.start()

    def stop(self) -> None:
        for runnable in reversed(self._runnables):
            runnable.stop()


def _history_loops(manager: Manager) -> list[Runnable]:
    cluster = manager.cluster
    loops: list[Runnable] = [HistoryRecorder([cluster.jobs, cluster.groups], settings.HISTORY_DAYS)]
    loops.append(WorkloadRecorder(manager.client, cluster, settings.HISTORY_DAYS))
    loops.append(CodeKeeper(cluster, settings.HISTORY_DAYS))
    if seconds := settings.REMOVE_FINISHED_SECONDS:
        writer = Client(manager.client.connection, before_write=manager.elector.check)
        loops.append(FinishedJobRemover(writer, cluster, seconds, lambda: manager.elector.leading))
    return loops
