"""The init container in a worker's pod, and what becomes of a job whose code does not arrive."""

import pytest

from controllers.jobs import pods
from controllers.jobs.code_delivery import CONTAINER, Fetcher
from controllers.jobs.fencing import may_start_unfenced
from controllers.jobs.launch import launch
from controllers.jobs.namespace_inputs import LIMIT_RANGES
from controllers.jobs.validation import problems
from controllers.kube.pods import FULL_PODS
from controllers.kube.requests import pod_request
from controllers.kube.resources import NAMESPACES
from controllers.sdk.gpucloud_code import BAD_ARCHIVE, UNAVAILABLE
from tests.jobs.test_lifecycle import plan
from tests.support.builders import Team, admitted, job, worker
from tests.support.waiting import until

DIGEST = "sha256:" + "0" * 64
URL = "https://console.invalid"


def pod(fetcher=None, **spec):
    return pods.pod(admitted(job(code=DIGEST, **spec), "a"), 0, URL, fetcher=fetcher or Fetcher())["spec"]


def fetching(gang, rank, phase="Pending", **state):
    waiting = {"name": "worker", "state": {"waiting": {"reason": "PodInitializing"}}}
    init = {"name": CONTAINER, "state": state}
    return worker(gang, rank, phase, containerStatuses=[waiting], initContainerStatuses=[init])


@pytest.mark.parametrize(("given", "used"), [("", "/code"), ("src", "/code/src"), ("/data", "/data")])
def test_the_code_is_the_working_directory_unless_the_job_names_another(given, used):
    assert pod(workingDir=given)["containers"][0]["workingDir"] == used


def test_the_init_container_has_no_gpu_and_none_of_the_jobs_variables_or_volumes():
    volumes = {"volumes": [{"name": "v", "emptyDir": {}}], "volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    env = [{"name": "GPUCLOUD_URL", "value": "theirs"}]
    [init] = pod(gpus=8, cpuLimit=16, memory="1Gi", resources={"rdma/hca": 1}, env=env, **volumes)["initContainers"]
    assert init["resources"]["requests"] == init["resources"]["limits"] == {"cpu": "15999m", "memory": "1Gi"}
    variables = {each.name: each.value for each in init["env"]}
    assert variables == {"GPUCLOUD_URL": URL, "GPUCLOUD_TOKEN": "", "NVIDIA_VISIBLE_DEVICES": "void"}
    assert len(init["volumeMounts"]) == 2


def test_a_private_authority_reaches_the_init_container_by_the_attempts_secret(tmp_path):
    (tmp_path / "ca.pem").write_text("PEM")
    fetcher = Fetcher("own:1", tmp_path / "ca.pem")
    spec = pod(fetcher)
    [init] = spec["initContainers"]
    assert [each["key"] for each in spec["volumes"][-1]["secret"]["items"]] == list(fetcher.files())
    assert (init["image"], fetcher.files()["ca.crt"]) == ("own:1", "PEM")
    assert (init["env"][-1].name, init["env"][-1].value) == ("SSL_CERT_FILE", "/run/gpucloud-fetch/ca.crt")


def test_a_volume_in_the_way_of_the_code_is_refused():
    name = "gpucloud-code"
    volumes = {"volumes": [{"name": name, "emptyDir": {}}], "volumeMounts": [{"name": name, "mountPath": "/code/"}]}
    assert problems(job(**volumes).spec) == []
    fields = [each.field for each in problems(job(code=DIGEST, **volumes).spec)]
    assert fields == ["spec.volumes[0].name", "spec.volumeMounts[0].mountPath"]


def test_no_attempt_starts_before_the_store_has_allowed_its_code():
    assert not may_start_unfenced(admitted(job(code=DIGEST), "a"))


def test_a_job_says_that_it_is_fetching():
    gang = admitted(job(code=DIGEST), "a")
    assert plan(gang, [fetching(gang, 0, running={})]).status.message == "starting on rack; worker 0: fetching its code"


def test_a_console_that_stays_away_costs_no_restart_and_a_bad_archive_fails_the_job_at_once():
    gang = admitted(job(code=DIGEST, workers=2, maxRestarts=0), "a", "b")

    def after(code, message):
        failed = fetching(gang, 1, "Failed", terminated={"exitCode": code, "message": message})
        return plan(gang, [worker(gang, 0, "Failed"), failed]).status

    away = after(UNAVAILABLE, "trying again\ncannot reach the console: Connection refused\n")
    assert (away.phase, away.restarts, bool(away.retry_at)) == ("Pending", 0, True)
    assert (
        away.attempt.message == "worker 1 on b could not fetch its code: cannot reach the console: Connection refused"
    )
    bad = after(BAD_ARCHIVE, "'../a' is outside its directory\n")
    assert (bad.phase, bad.message) == ("Failed", "its code cannot be unpacked: '../a' is outside its directory")


def test_a_strict_namespace_lets_the_pod_in_and_it_needs_what_it_would_without_code(kube, namespace):
    kube.patch(NAMESPACES, namespace, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    bounds = {"type": "Container", "min": {"cpu": "1"}, "default": {"cpu": "2", "memory": "4Gi"}}
    kube.create(LIMIT_RANGES, {"metadata": {"name": "bounds", "namespace": namespace}, "spec": {"limits": [bounds]}})
    made = {}

    class Created:
        def assume(self, pod):
            made[pod.name] = kube.get(FULL_PODS, pod.key)

    def start(name, **spec):
        placed = admitted(Team(kube, namespace).submit(name, runAsUser=1000, cpu=8, memory="1Gi", **spec), "absent")
        until(lambda: launch(kube, Created(), placed, [0], URL, lambda _: "token") is None)
        return made[name].spec

    with_code, without = start("with", code=DIGEST), start("without")
    assert len(with_code.init_containers) == 1
    assert pod_request(with_code) == pod_request(without)
