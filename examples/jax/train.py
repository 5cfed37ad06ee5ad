"""Data-parallel training in JAX, with one process for each worker. docs/jobs/recipes.md shows how to run it."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FEATURES = 32
STEPS = 100


def join_the_gang() -> None:
    """JAX does not read torchrun's variables, so they are passed on. A lone worker has nobody to join."""
    if (workers := int(os.environ["PET_NNODES"])) > 1:
        jax.distributed.initialize(
            coordinator_address=f"{os.environ['PET_MASTER_ADDR']}:{os.environ['PET_MASTER_PORT']}",
            num_processes=workers,
            process_id=int(os.environ["PET_NODE_RANK"]),
            cluster_detection_method="deactivate",  # it would look for a JobSet, with an API token that pods lack
        )


@jax.jit
def train_step(weights: jax.Array, inputs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Fits the mean of each row. The rows are spread over all devices, so the compiler adds the all-reduce."""
    loss, gradient = jax.value_and_grad(lambda each: jnp.mean((inputs @ each - inputs.mean(axis=1)) ** 2))(weights)
    return weights - 0.05 * gradient, loss


def main() -> None:
    join_the_gang()
    by_row = NamedSharding(Mesh(jax.devices(), ("batch",)), PartitionSpec("batch"))
    is_first = jax.process_index() == 0
    if is_first:
        print(f"{jax.device_count()} {jax.default_backend()} devices in {jax.process_count()} processes", flush=True)

    random = np.random.default_rng(jax.process_index())
    weights = jnp.zeros(FEATURES)
    for step in range(1, STEPS + 1):
        own_rows = random.standard_normal((64 * jax.local_device_count(), FEATURES), dtype=np.float32)
        weights, loss = train_step(weights, jax.make_array_from_process_local_data(by_row, own_rows))
        if is_first and step % 25 == 0:
            print(f"step {step}: loss {float(loss):.5f}", flush=True)


if __name__ == "__main__":
    main()
