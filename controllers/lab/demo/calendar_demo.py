"""The demo's plans: one rack is rebooted over and over, a team has a reservation, and more is planned for the week.

It writes only what is missing or over, so whatever a visitor changes in a plan stays.
"""

import time
from contextlib import suppress
from typing import Any

from controllers.api import names
from controllers.api.gpureservation import GPU_RESERVATIONS, GpuReservation, ReservationPhase
from controllers.api.maintenance import MAINTENANCES, Maintenance, NodeState
from controllers.api.noderepair import NODE_REPAIRS, RepairPhase
from controllers.kube.client import Client
from controllers.kube.clock import parse_timestamp
from controllers.kube.errors import Conflict
from controllers.kube.resources import Resource
from controllers.lab.demo.fault_demo import SWAP_SECONDS, swap_and_release
from controllers.lab.demo.job_demo import SUBMITTER
from controllers.lab.fleets import POOL
from controllers.lab.simulators.kubelet.pods import DEMO
from controllers.util.times import rfc3339

TICK_SECONDS = 5.0
HOUR = 3600
DAY = 24 * HOUR
ROLL = "kernel-update"  # each is numbered
ROLL_SECONDS = 20 * 60
FIRMWARE = "firmware-rack-b"
CURRENT = "speech-launch"
COMING = "paper-deadline"
_DEMO_ONLY = {"labelSelector": DEMO}


def roll_spec(now: float) -> dict[str, Any]:
    """Rack d has none of the planted faults, and no long job runs there."""
    return {
        "nodeSelector": {names.DOMAIN: "rack-d"},
        "action": "Reboot",
        "deadline": rfc3339(now // 60 * 60 + ROLL_SECONDS),
        "maxUnavailable": 1,
        "maxFailures": 8,
        "nodeSeconds": 30,
        "reason": "A security fix in the kernel",
        "requestedBy": SUBMITTER,
    }


def firmware_spec(now: float) -> dict[str, Any]:
    start = now // DAY * DAY + 2 * DAY + 6 * HOUR
    return {
        "nodeSelector": {names.DOMAIN: "rack-b"},
        "action": "Hold",
        "notBefore": rfc3339(start),
        "deadline": rfc3339(start + 18 * HOUR),
        "maxUnavailable": 2,
        "nodeSeconds": 3 * HOUR,
        "reason": "New firmware for the network cards",
        "requestedBy": SUBMITTER,
    }


def reservation_specs(now: float) -> dict[str, dict[str, Any]]:
    today = now // DAY * DAY
    current = {"queue": "speech", "gpus": 16, "gpuModel": "H100"}
    current |= {"start": rfc3339(now // HOUR * HOUR), "end": rfc3339(today + 2 * DAY)}
    coming = {"queue": "research", "gpus": 128}
    coming |= {"start": rfc3339(today + 3 * DAY + 9 * HOUR), "end": rfc3339(today + 5 * DAY + 9 * HOUR)}
    return {name: {**spec, "nodeSelector": {POOL: "training"}} for name, spec in ((CURRENT, current), (COMING, coming))}


def is_spent(reservation: GpuReservation, now: float) -> bool:
    """The large one never begins, since it would take half of the racks from the other stories."""
    near = reservation.name == COMING and parse_timestamp(reservation.spec.start) < now + HOUR
    return near or reservation.status.phase in (ReservationPhase.ENDED, ReservationPhase.REFUSED)


class CalendarDemo:
    def __init__(self, client: Client) -> None:
        self._client = client

    def tick(self, now: float | None = None) -> None:
        now = now or time.time()
        maintenances = self._client.list(MAINTENANCES, selectors=_DEMO_ONLY)
        self._keep_rolling([each for each in maintenances if each.name.startswith(ROLL)], now)
        firmware = next((each for each in maintenances if each.name == FIRMWARE), None)
        if firmware is None:
            self._create(MAINTENANCES, FIRMWARE, firmware_spec(now))
        elif firmware.finished or firmware.spec.earliest < now + HOUR:  # nobody would be there to hand nodes back
            self._client.delete(MAINTENANCES, firmware)
        reservations = {each.name: each for each in self._client.list(GPU_RESERVATIONS, selectors=_DEMO_ONLY)}
        for name, spec in reservation_specs(now).items():
            if name not in reservations:
                self._create(GPU_RESERVATIONS, name, spec)
            elif is_spent(reservations[name], now):
                self._client.delete(GPU_RESERVATIONS, reservations[name])

    def _keep_rolling(self, rolls: list[Maintenance], now: float) -> None:
        """Begin the next roll when one ends, and keep the last as a record."""
        numbered = sorted((int(each.name.rpartition("-")[2]), each) for each in rolls)
        for _, old in numbered[:-2]:
            self._client.delete(MAINTENANCES, old)
        number, latest = numbered[-1] if numbered else (0, None)
        if latest is None or latest.finished:
            self._create(MAINTENANCES, f"{ROLL}-{number + 1}", roll_spec(now))
        elif latest.spec.due < now and not latest.leaving:  # it was left paused, or the lab was not running
            self._client.patch(MAINTENANCES, latest.name, {"spec": {"cancelled": True}})
        else:
            self._mend_failed_nodes(latest, now)

    def _mend_failed_nodes(self, roll: Maintenance, now: float) -> None:
        for node in roll.status.nodes:
            repair = self._client.find(NODE_REPAIRS, node.repair) if node.state is NodeState.FAILED else None
            waits = repair and repair.phase is RepairPhase.QUARANTINED and not repair.order
            if repair and waits and now - repair.status.since >= SWAP_SECONDS:
                swap_and_release(self._client, repair)

    def _create(self, resource: Resource[Any], name: str, spec: dict[str, Any]) -> None:
        with suppress(Conflict):
            self._client.create(resource, {"metadata": {"name": name, "labels": {DEMO: "true"}}, "spec": spec})


def delete_plans(client: Client) -> None:
    """For a lab that was the demo, and now has another fleet."""
    resources: tuple[Resource[Any], ...] = (MAINTENANCES, GPU_RESERVATIONS)
    for resource in resources:
        for plan in client.list(resource, selectors=_DEMO_ONLY):
            client.delete(resource, plan)
