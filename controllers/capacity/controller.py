"""The Provider controller. It lists each provider once a round, syncs its pods or machines, and writes its health."""

import time
from collections.abc import Callable
from typing import cast

from msgspec.structs import replace

from controllers.api.machinepool import Machine, MachinePool
from controllers.api.provider import FINALIZER, PROVIDERS, ProviderHealth, ProviderObject, ProviderStatus, dispatch_of
from controllers.api.retirement import is_leaving
from controllers.cache import ClusterCache
from controllers.capacity.drivers import Driver, DriverCache
from controllers.capacity.informers import CapacityInformers
from controllers.capacity.overflow.provider_sync import ProviderPodSync
from controllers.capacity.pools import sizing
from controllers.capacity.pools.controller import PoolReconciler
from controllers.capacity.retirement import finish_deletion
from controllers.kube.client import Client
from controllers.kube.clock import format_timestamp, parse_timestamp
from controllers.kube.controller import Controller, run_logged
from controllers.kube.events import EventRecorder
from controllers.kube.objects import KubeObject, Pod
from controllers.providers.interface import MachineProvider, Provider, Rejected, Unavailable

THREADS = 4
DEBOUNCE_SECONDS = 0.5  # however many pods change, a provider is listed no more often than this
BACKOFF_ROUNDS = UNREADY_ROUNDS = 12
ORPHANS_LISTED = 50


class ProviderController:
    def __init__(
        self,
        client: Client,
        cluster: ClusterCache,
        informers: CapacityInformers,
        drivers: DriverCache,
        events: EventRecorder,
        enabled: Callable[[], bool],
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._informers = informers
        self._drivers = drivers
        self._events = events
        self._pod_syncs: dict[str, ProviderPodSync] = {}
        self._backoffs: dict[str, tuple[float, str]] = {}
        self._enabled = enabled
        self.controller = Controller("providers", self.reconcile, enabled, threads=THREADS)
        informers.providers.store.listen(self._provider_changed)
        informers.pools.store.listen(self._pool_or_machine_changed)
        informers.machines.store.listen(self._pool_or_machine_changed)
        cluster.pods.store.listen(self._pod_changed)

    def resync(self) -> None:
        informers = self._informers
        orders: list[MachinePool | Machine] = [*informers.pools.store.values(), *informers.machines.store.values()]
        for name in {*informers.providers.store.all_keys(), *(each.spec.provider for each in orders)}:
            self.controller.add(name)

    def reconcile(self, name: str) -> float | None:
        """Sync one provider. It never raises, since the queue's backoff would soon leave it unwatched for minutes."""
        informers = self._informers
        seconds = self._cluster.config.overflow_seconds
        if not all(
            each.fresh for each in (informers.providers, informers.pools, informers.machines, self._cluster.pods)
        ):
            return DEBOUNCE_SECONDS
        pools = PoolReconciler(self._client, self._cluster, informers, self._events, name)
        if (provider := informers.providers.store.get(name)) is None:
            self._pod_syncs.pop(name, None)
            self._backoffs.pop(name, None)
            self._drivers.close(name)
            run_logged(f"the pools of {name}", lambda: pools.report(sizing.unusable_reason(name, None)))
            return None
        run_logged(f"the provider {name}", lambda: self._sync(provider, pools))
        return seconds

    def _sync(self, provider: ProviderObject, pools: PoolReconciler) -> None:
        name = provider.name
        now = time.time()
        seconds = self._cluster.config.overflow_seconds
        if not provider.metadata.deletion_timestamp:
            self._informers.providers.assume(provider := self._client.finalize(PROVIDERS, provider, FINALIZER, True))
        pod_sync = self._pod_syncs.setdefault(name, ProviderPodSync(self._client, self._cluster, self._informers, name))
        orphans = provider.status.orphans
        try:
            driver = self._drivers.open(provider)
            if isinstance(driver.provider, MachineProvider):
                orphans = tuple(pools.sync(cast(Driver[MachineProvider], driver))[:ORPHANS_LISTED])
                empty = not pools.machines()
            else:
                pools.report(sizing.unusable_reason(name, provider))
                empty, trouble = pod_sync.sync(cast(Driver[Provider], driver))
                if trouble:
                    self._backoffs[name] = now + BACKOFF_ROUNDS * seconds, trouble
            until, message = self._backoffs.get(name, (0, ""))
            health, message = (ProviderHealth.RESTING, message) if now < until else (ProviderHealth.HEALTHY, "")
        except (Unavailable, Rejected) as error:
            health = ProviderHealth.UNKNOWN
            message = str(error)
            empty = not provider.status.reached and not pools.machines()
            pools.report(sizing.unusable_reason(name, replace(provider, status=ProviderStatus(health, message))))
            since = provider.status.since if provider.status.health is health else None
            if since and now > parse_timestamp(since) + UNREADY_ROUNDS * seconds:
                pod_sync.mark_pods_unready(message)
        old = provider.status
        if is_leaving(provider):
            kept = (
                sizing.deletion_blockers(pools.machines(), len(pod_sync.pods())) or "a list that shows none of our work"
            )
            message = "; ".join(filter(None, [message, f"its deletion waits for {kept}"]))
        if is_leaving(provider) and empty:
            finish_deletion(self._client, PROVIDERS, provider)
        elif (health, message, orphans) != (old.health, old.message, old.orphans):
            since = old.since if health is old.health else format_timestamp(now)
            status = ProviderStatus(
                health, message, since, orphans, old.reached or health is not ProviderHealth.UNKNOWN
            )
            self._informers.providers.assume(self._client.write_status(PROVIDERS, provider, status))

    def _enqueue_debounced(self, name: str) -> None:
        if self._enabled():
            self.controller.queue.add_after(name, DEBOUNCE_SECONDS)

    def _provider_changed(self, old: ProviderObject | None, new: ProviderObject | None) -> None:
        if (provider := new or old) and _asks_anew(old, new):
            self.controller.add(provider.name)

    def _pool_or_machine_changed(self, old: MachinePool | Machine | None, new: MachinePool | Machine | None) -> None:
        if (order := new or old) and _asks_anew(old, new):
            self._enqueue_debounced(order.spec.provider)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        before, after = (
            (each.spec.node_name, each.metadata.deletion_timestamp) if each else None for each in (old, new)
        )
        if pod and pod.spec.node_name and before != after and (sent := dispatch_of(pod)):
            self._enqueue_debounced(sent.provider)


def _asks_anew(old: KubeObject | None, new: KubeObject | None) -> bool:
    """A retirement is an annotation, which leaves the generation as it is."""
    return not (old and new) or (old.metadata.generation, is_leaving(old)) != (new.metadata.generation, is_leaving(new))
