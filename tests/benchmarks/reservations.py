"""What reservations cost the scheduler: `python -m tests.benchmarks.reservations`. It needs no control plane.

The cluster is the full one of scaling.py, with 100 waiting jobs of 8 shapes. A pass is one of scaling.py, after the
reservations have been settled as the live loop does before each cycle. Ten queues each reserve 128 GPUs, half of them
from now and half from tomorrow. Each figure is the CPU time of the fastest of five passes, which take turns.
"""

from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.bookings.lifecycle import settle
from tests.benchmarks.scaling import decide, fastest, with_queue
from tests.scheduling.planned_scene import HOUR, PlannedScene
from tests.support.builders import NOW


def reserved(nodes, number):
    scene = PlannedScene([])
    scene.state = with_queue(nodes, 100, different=False)
    scene.state.queues = {f"team-{n}": QueueSpec() for n in range(number)}
    for n, queue in enumerate(scene.state.queues):
        status = scene.reserve(queue, queue=queue, gpus=128, start=24 * HOUR * (n % 2), end=48 * HOUR)
        if status.conflict:
            raise SystemExit(status.message)
    return scene


def one_pass(scene):
    state = scene.state.copy()
    if scene.reservations:
        settle(scene.reservations.values(), state, NOW, thorough=False)
    decide(state)


def main():
    for nodes in (500, 5000):
        none, ten = fastest(one_pass, [reserved(nodes, 0), reserved(nodes, 10)], 5)
        print(f"{nodes:,} nodes: {1000 * none:,.0f} ms with no reservation, {1000 * ten:,.0f} ms with ten", flush=True)


if __name__ == "__main__":
    main()
