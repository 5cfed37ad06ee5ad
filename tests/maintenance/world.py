"""Maintenances on a fake clock. The decisions and the patches are the product's; the server and machines are played."""

from collections import defaultdict
from contextlib import suppress
from types import SimpleNamespace

import msgspec
from msgspec.structs import replace

from controllers.api import names
from controllers.api.maintenance import Maintenance, maintenance_of
from controllers.api.noderepair import CALLS, NodeRepair, RepairAction
from controllers.config import Config
from controllers.groups.objects import BatchJob
from controllers.health.diagnosis.prerequisites import ClusterFacts
from controllers.health.diagnosis.repair_limits import RepairLimits, RepairQueue, blocked_by
from controllers.health.repair import lifecycle as repair_lifecycle
from controllers.health.repair import step_jobs
from controllers.health.repair.effects import RepairEffects
from controllers.health.repair.transitions import RepairObservation, step_launched
from controllers.kube.clock import format_timestamp
from controllers.kube.objects import Node
from controllers.maintenance import lifecycle, turns
from controllers.maintenance.situation import FleetView
from controllers.nodes.inventory.usage import node_usage
from controllers.nvidia.names import COUNT_LABEL, GPU_RESOURCE
from controllers.nvidia.operator import OperandPod
from tests.support.builders import NOW

EQUIPPED = {
    "repair_image": "tools",
    "burn_in_image": "burn",
    "maintenance_commands": (("upgrade", "apt-get -y upgrade"),),
    "maintenance_webhooks": (("firmware", "http://127.0.0.1/"),),
}
STEP_SECONDS = 10
BOOTS = (RepairAction.REBOOT, RepairAction.WEBHOOK)


class Killed(Exception):
    """The leader has died just after a write."""


class Machine:
    def __init__(self, name):
        self.name = name
        self.raw = {
            "metadata": {"name": name, "labels": {"rack": "a", COUNT_LABEL: "8"}, "annotations": {}},
            "spec": {},
        }
        self.launched = {}  # when, and what, by the step's name
        self.exit_codes, self.pods, self.silence = {}, [], ""
        self.stays_down = self.off = self.refuses = False
        self.gpus_after_boot, self.checks = 8, None

    @property
    def actions(self):
        return [action.value for _, action in self.launched.values()]

    def node(self, now):
        boots = [at for at, action in self.launched.values() if action in BOOTS]
        back = [at for at in boots if now >= at + STEP_SECONDS and not self.stays_down]
        down = self.off or len(back) < len(boots)
        status = {
            "nodeInfo": {"bootID": f"boot-{len(back)}"},
            "conditions": [{"type": "Ready", "status": "Unknown" if down else "True"}],
            "capacity": {GPU_RESOURCE: "8"},
            "allocatable": {GPU_RESOURCE: str(self.gpus_after_boot if back else 8)},
        }
        return msgspec.convert({**self.raw, "status": status}, Node)

    def patch(self, changes):
        for change in msgspec.to_builtins(changes):
            *path, last = change["path"].strip("/").split("/")
            parent = self.raw
            for part in path:
                parent = parent[int(part) if isinstance(parent, list) else part]
            if last == "-":
                parent.append(change["value"])
            elif change["op"] == "remove":
                del parent[int(last)]
            else:
                parent[last] = change["value"]


class World:
    def __init__(self, nodes=3, **settings):
        self.config = Config(**{**EQUIPPED, **settings})
        self.machines = {f"n{number}": Machine(f"n{number}") for number in range(1, nodes + 1)}
        self.maintenances, self.repairs = {}, {}
        self.now, self.switch, self.cluster = NOW, "", ClusterFacts()
        self.writes, self.kill_after, self.most_out = 0, set(), 0
        self.versions = defaultdict(list)  # all that were ever stored, for a cache that lags
        self.cached = lambda versions: versions[-1]

    def plan(self, name="patch", **spec):
        spec = {
            "nodeSelector": {"rack": "a"},
            "deadline": format_timestamp(self.now + 86400),
            "action": "Reboot",
            **spec,
        }
        metadata = {"name": name, "uid": name, "creationTimestamp": format_timestamp(self.now)}
        self._store(self.maintenances, msgspec.convert({"metadata": metadata, "spec": spec}, Maintenance))
        return self

    def edit(self, name="patch", **spec):
        maintenance = self.maintenances[name]
        self._store(self.maintenances, replace(maintenance, spec=replace(maintenance.spec, **spec)))
        return self

    def order(self, node, verb):
        turn = self.turn(node)
        self._store(self.repairs, replace(turn, spec=replace(turn.spec, order=turn.next_order(verb, "ana", ""))))
        return self

    def cordon(self, node, cordoned=True):
        self.machines[node].raw["spec"]["unschedulable"] = cordoned
        return self

    def occupy(self, node, labels=None):
        """A pod with no GPU, which the planner does not wait for."""
        metadata = {"namespace": "team", "name": f"web-{node}", "uid": node, "labels": labels or {}}
        self.machines[node].pods.append({"metadata": metadata, "spec": {"nodeName": node}})

    def run(self, seconds=0, stride=STEP_SECONDS):
        end = self.now + seconds
        self._settle()
        while self.now < end:
            self.now = min(end, self.now + stride)
            self._settle()
        return self

    @property
    def status(self):
        return self.maintenances["patch"].status

    @property
    def states(self):
        return [each.state.value for each in self.status.nodes]

    def node(self, name):
        return self.machines[name].node(self.now) if name in self.machines else None

    def turn(self, node):
        return [each for each in self.repairs.values() if each.spec.node == node and each.maintenance][-1]

    def steps(self, node):
        return [f"{step.action} {step.result}" for step in self.turn(node).status.steps]

    def marked(self):
        """The nodes that anything of ours, or a cordon, keeps work off."""
        raws = {name: machine.raw for name, machine in self.machines.items()}
        return [name for name, raw in raws.items() if any(raw["spec"].values()) or raw["metadata"]["annotations"]]

    def _settle(self):
        for _ in range(200):
            before = self.writes
            for name in [name for name, each in self.maintenances.items() if not each.finished]:
                with suppress(Killed):
                    self._reconcile_maintenance(name)
            for repair in [each for each in self.repairs.values() if not each.finished]:
                with suppress(Killed):
                    self._reconcile_repair(repair)
            if self.writes == before:
                return
        raise AssertionError(f"it never stops writing: {self.status}")

    def _store(self, objects, new):
        objects[new.name] = new
        self.versions[new.name].append(new)

    def _wrote(self):
        self.writes += 1
        self.most_out = max(
            self.most_out, sum(bool(each.raw["metadata"]["annotations"]) for each in self.machines.values())
        )
        if self.writes in self.kill_after:
            raise Killed

    def _reconcile_maintenance(self, name):
        maintenance = self.cached(self.versions[name])
        named = {each.name: turns.turn_name(maintenance, each) for each in maintenance.status.nodes if each.out}
        nodes = {each: self.node(each) for each in self.machines}
        view = FleetView(
            lambda node: node_usage(nodes[node], ()) if node in nodes else None,
            lambda _: (),
            lambda node: [each for each in self.repairs.values() if each.spec.node == node],
            lambda _: False,
        )
        found = {node: self.cached(self.versions[turn]) for node, turn in named.items() if turn in self.repairs}
        observed = lifecycle.ObservedMaintenance(
            view, lambda: list(nodes.values()), found, self.maintenances.values, switch=self.switch
        )
        plan = lifecycle.decide(maintenance, observed, self.now)
        if maintenance is not self.maintenances[name]:  # every write rests on its resourceVersion
            return
        if plan.status != maintenance.status:
            self._store(self.maintenances, replace(maintenance, status=plan.status))
            self._wrote()
        for manifest in plan.create:
            turn = msgspec.convert(msgspec.to_builtins(manifest), NodeRepair)
            assert turn.name not in self.repairs
            self._store(self.repairs, replace(turn, metadata=replace(turn.metadata, uid=turn.name[::-1])))
            self._wrote()
        for turn, order in plan.orders:
            if turn is self.repairs[turn.name]:
                self._store(self.repairs, replace(turn, spec=replace(turn.spec, order=order)))
                self._wrote()

    def _reconcile_repair(self, repair):
        machine = self.machines.get(repair.spec.node)
        observed = self._observe(repair, machine)
        decision = repair_lifecycle.decide(repair, observed, self.now, self.config)
        decided = replace(repair, status=decision.status)
        if machine and self._hold(machine, observed.node, decided):
            self._wrote()
        status = decision.status
        if decision.launch:
            name = step_jobs.job_name(repair)
            assert name not in machine.launched or status.step.action in CALLS, "a Job was created twice"
            if name not in machine.launched:  # a webhook is called until that is recorded, always with this id
                machine.launched[name] = self.now, status.step.action
                self._wrote()
            status = step_launched(status)
        if status != repair.status:
            self._store(self.repairs, replace(repair, status=status))
            self._wrote()
        if decision.evict and not machine.refuses:
            machine.pods.clear()
            self._wrote()

    def _hold(self, machine, node, decided):
        here = [decided if each.name == decided.name else each for each in self.repairs.values()]
        here = [each for each in here if each.spec.node == machine.name and not each.finished]
        turn = next((each for each in here if each.in_maintenance or each.maintenance == maintenance_of(node)), None)
        client = SimpleNamespace(edit=lambda _resource, _node, changes: machine.patch(changes))
        effects = RepairEffects(client, SimpleNamespace(nodes=SimpleNamespace(assume=lambda _: None)))
        return effects.hold(node, any(each.holds for each in here), turn, (), None)

    def _observe(self, repair, machine):
        wait = blocked_by(repair, RepairQueue(), RepairLimits.of(self.config, 8, self.switch))
        if machine is None:
            return RepairObservation(None, wait)
        pods, job = list(machine.pods), None
        if repair.status.step and (name := step_jobs.job_name(repair)) in machine.launched:
            began, action = machine.launched[name]
            code = machine.exit_codes.get(action, 0)
            end = {"state": {"terminated": {"exitCode": code, "message": "E: no space left"}}}
            ended = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [end]}
            if action not in CALLS:
                job = BatchJob()
                metadata = {"name": name, "labels": {names.REPAIR_STEP: name}}
                pods.append(
                    {
                        "metadata": metadata,
                        "status": ended if self.now >= began + STEP_SECONDS else {"phase": "Running"},
                    }
                )
        rivals = (each.name for each in self.repairs.values() if each.holds and each.spec.node == machine.name)
        return RepairObservation(
            machine.node(self.now),
            wait,
            msgspec.convert(pods, list[OperandPod]),
            silence=machine.silence,
            job=job,
            refusals={machine.name: "the PodDisruptionBudget keep does not let it go"} if machine.refuses else {},
            cluster=self.cluster,
            checks=machine.checks if repair.awaits_checks else None,
            condemned_by=next(rivals, "") if repair.maintenance else "",
        )
