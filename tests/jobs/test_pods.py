import pytest

from controllers.jobs import pods
from tests.builders import admitted, job


def container(**spec):
    return pods.pod(admitted(job(**spec), "a"), 0)["spec"]["containers"][0]


def environment(**spec):
    return [(variable.name, variable.value) for variable in container(**spec)["env"]]


def test_everything_but_cpu_is_a_limit_too():
    limits = {"memory": "1Gi", "nvidia.com/gpu": 2, "rdma/hca": 1}
    resources = container(gpus=2, cpu=4, memory="1Gi", resources={"rdma/hca": 1})["resources"]
    assert resources == {"requests": {**limits, "cpu": 4}, "limits": limits}


@pytest.mark.parametrize(
    ("resources", "hidden"),
    [({}, True), ({"nvidia.com/gpu.shared": "0"}, True), ({"nvidia.com/mig-1g.10gb": 1}, False)],
)
def test_a_worker_that_holds_no_gpu_is_shown_none(resources, hidden):
    assert (("NVIDIA_VISIBLE_DEVICES", "void") in environment(gpus=0, resources=resources)) == hidden


def test_a_jobs_own_variable_replaces_ours():
    found = environment(gpus=8, env=[{"name": "PET_NPROC_PER_NODE", "value": "2"}])
    assert [value for name, value in found if name == "PET_NPROC_PER_NODE"] == ["2"]
