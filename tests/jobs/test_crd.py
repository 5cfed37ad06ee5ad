import json

import pytest

from controllers.api.gpujob import GPU_JOBS
from controllers.kube.errors import ApiError
from tests.support.builders import manifest


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"image": None}, "spec.image"),
        ({"image": ""}, "spec.image"),
        ({"gpus": None}, "spec.gpus"),
        ({"gpus": -1}, "spec.gpus"),
        ({"gpus": 0.5}, "spec.gpus"),
        ({"workers": 0}, "spec.workers"),
        ({"workers": 4097}, "spec.workers"),
        ({"cpu": -1}, "spec.cpu"),
        ({"memory": "16GB"}, "spec.memory"),
        ({"topology": {"required": "a", "preferred": "b"}}, "spec.topology"),
        ({"resources": {"nvidia.com/gpu": 1}}, "spec.resources"),
        ({"env": [{"name": "NVIDIA_VISIBLE_DEVICES"}]}, "spec.env[0].name"),
        ({"name": "x" * 64}, "metadata.name"),
    ],
)
def test_the_api_server_itself_refuses_a_wrong_job(kube, spec, field):
    body = manifest(**spec)
    with pytest.raises(ApiError) as refusal:
        kube.write("POST", GPU_JOBS.path(namespace="default"), body, {"dryRun": "All"})
    assert field in dict(refusal.value.causes)


def test_kubectl_knows_the_short_name_and_shows_gpus_and_phase(team, kube):
    resources = json.loads(kube.read("/apis/gpucloud.dev/v1"))["resources"]
    assert {each["name"]: each.get("shortNames") for each in resources}["gpujobs"] == ["gj"]
    accept = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
    table = kube.connection.request("GET", GPU_JOBS.path(team.submit(gpus=4).key), headers=accept, timeout=30).json()
    assert [column["name"] for column in table["columnDefinitions"]][:3] == ["Name", "GPUs", "Phase"]
    assert table["rows"][0]["cells"][:2] == ["train", 4]
