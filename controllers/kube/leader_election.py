"""Leader election on a Lease.

No two machines' clocks are compared. A candidate times the Lease from when it saw it change, and the leader stops
acting a third of the Lease's duration before anyone may take it.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from controllers.kube.client import Client
from controllers.kube.clock import Clock, format_timestamp
from controllers.kube.connection import Connection
from controllers.kube.controller import Ticker
from controllers.kube.errors import Conflict, KubeError, NotFound, NotLeader
from controllers.kube.objects import Lease, LeaseSpec
from controllers.kube.resources import LEASES

log = logging.getLogger(__name__)


class LeaderElector:
    """Competes for a Lease while `eligible` is true, and releases the Lease when it turns false."""

    def __init__(
        self,
        connection: Connection,
        key: str,
        identity: str,
        *,
        seconds: int = 6,
        eligible: Callable[[], bool] = lambda: True,
        clock: Clock = time.monotonic,
    ) -> None:
        self.key = key
        self.identity = identity
        self.holder = ""
        self.error = ""
        self._client = Client(connection, timeout=seconds / 3)
        self._seconds = seconds
        self._eligible = eligible
        self._clock = clock
        self._lease: Lease | None = None
        self._changed_at = clock()
        self._acts_until = float("-inf")
        self._stopped = False
        self._ticker = Ticker("leader-election", seconds / 8, self.step)

    @property
    def leading(self) -> bool:
        return not self._stopped and self._clock() < self._acts_until and self._eligible()

    def check(self) -> None:
        """Raise NotLeader unless this process may write now."""
        if not self.leading:
            raise NotLeader(f"{self.identity} does not hold {self.key}")

    def start(self) -> None:
        self._ticker.start()

    def stop(self) -> None:
        self._stopped = True
        self._ticker.stop(wait=self._seconds / 3)
        with suppress(KubeError):
            self._release()

    def step(self) -> None:
        """Renew the Lease; or else look at it once, and take or release it."""
        try:
            if not self._renew():
                self._observe(self._client.find(LEASES, self.key))
                if self._stopped or not self._eligible():
                    self._release()
                elif self._may_take():
                    self._take()
            self.error = ""
        except Conflict:
            pass  # another candidate was quicker; the next look shows who
        except KubeError as error:
            if str(error) != self.error:
                log.warning("leader election: %s", error)
            self.error = str(error)

    def _renew(self) -> bool:
        """As in client-go, the holder does not read first, since its write fails if the Lease has changed.

        So a renewal is one request, which a slow API server can still answer in time.
        """
        if self._holds() and not self._stopped and self._eligible():
            with suppress(Conflict, NotFound):
                self._take()
                return True
        return False

    def _holds(self) -> bool:
        return bool(self._lease and self._lease.metadata.uid) and self.holder == self.identity

    def _observe(self, lease: Lease | None) -> None:
        if lease is None:
            # The holder of a deleted Lease does not know of that, and may act until the Lease would have expired.
            if self._lease and self._lease.metadata.uid:
                self._lease = Lease(spec=self._lease.spec)
                self._changed_at = self._clock()
            return
        if self._lease is None or lease.spec != self._lease.spec:
            self._changed_at = self._clock()
        self._lease = lease
        self.holder = lease.spec.holder_identity
        if self.holder != self.identity:
            self._acts_until = float("-inf")

    def _may_take(self) -> bool:
        if self._lease is None or self.holder in ("", self.identity):
            return True
        return self._clock() - self._changed_at >= self._lease.spec.lease_duration_seconds

    def _take(self) -> None:
        sent_at = self._clock()
        now = format_timestamp(time.time())
        old = self._lease.spec if self._lease else LeaseSpec(lease_transitions=-1)
        renewing = old.holder_identity == self.identity
        acquired, transitions = (
            (old.acquire_time, old.lease_transitions) if renewing else (now, old.lease_transitions + 1)
        )
        self._write(LeaseSpec(self.identity, self._seconds, acquired, now, transitions))
        if self._clock() >= self._acts_until:
            log.info("%s now leads", self.identity)
        self._acts_until = sent_at + self._seconds * 2 / 3

    def _release(self) -> None:
        self._acts_until = float("-inf")
        if self._lease and self._holds():
            self._write(LeaseSpec("", 1, None, format_timestamp(time.time()), self._lease.spec.lease_transitions))

    def _write(self, spec: LeaseSpec) -> None:
        namespace, name = self.key.split("/")
        metadata = {"namespace": namespace, "name": name}
        if self._lease and self._lease.metadata.uid:
            metadata["resourceVersion"] = self._lease.metadata.resource_version
            self._observe(self._client.replace(LEASES, self.key, {"metadata": metadata, "spec": spec}))
        else:
            self._observe(self._client.create(LEASES, {"metadata": metadata, "spec": spec}))
