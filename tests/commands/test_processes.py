"""Real processes under a real `gpucloud up --run-commands`."""

import json
import os
import re
import signal
from pathlib import Path

import psutil
import pytest
import yaml

from controllers.api.gpujob import GPU_JOBS
from controllers.api.signals import SIGNALS
from controllers.api.workload import WorkloadPhase
from controllers.cli.main import main
from controllers.jobs.rendezvous import DNS_SECONDS
from controllers.jobs.status import EndReason
from controllers.kube.clock import parse_timestamp
from controllers.kube.resources import CONFIG_MAPS, NODES, PODS, SECRETS
from controllers.lab.simulators.kubelet.controller import SILENT
from controllers.lab.simulators.kubelet.log_files import PART_BYTES
from controllers.lab.simulators.kubelet.pods import DEMO, EXIT_CODE
from controllers.lab.simulators.kubelet.process_runtime import FROZEN
from controllers.lab.simulators.training.fake_hangs import BLAME, HANG, NCCL
from controllers.lab.simulators.training.reporters import REPORTS, SLOW
from controllers.sdk.gpucloud_artifacts import Store
from tests.commands.lab import PATIENCE, alive, exit_code, lab_running
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(300)

EXAMPLE = yaml.safe_load((Path(__file__).parents[2] / "examples/ring.yaml").read_text())["spec"]
LINGERING_GANG = Path(__file__).parents[1] / "failures/lingering_gang.py"
BRISK = ["--every=5", "--values=1001", "--compute=0.1"]
# One child leaves the process group, as torchrun's workers do.
STUBBORN = "trap '' TERM; python -c 'import os, time; os.setsid(); print(\"ready\"); time.sleep(600)' & sleep 600"


def ring(lab, name, steps="100000", **spec):
    given = {"args": [*BRISK, f"--steps={steps}"], "maxRestarts": 1, "hangSeconds": None, **spec}
    lab.submit(name, **{**EXAMPLE, **given})
    lab.logs(first := lab.pod(name), "saved step 10\n")
    return first


def last_saved(log):
    return int(re.findall(r"saved step (\d+)", log)[-1])


def checkpoint(lab, name, directory):
    Store(lab.console.url, lab.console.token).pull(f"default/{name}/checkpoint", directory / "pulled")
    return json.loads((directory / "pulled").read_text())


def ring_row(lab, name):
    return lab.console.feed("rings")["items"].get(f"default/{name}", {})


def first_attempt_ended(lab, name):
    until(lambda: lab.job(name).status.attempts[0].ended_at, PATIENCE)
    return lab.job(name).status.attempts[0]


def test_a_command_has_its_pods_variables_and_no_others_and_its_own_log_and_exit_code(lab):
    assert "Anyone who can submit a job runs commands as you" in lab.console.output
    env = [
        {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "late", "key": "word"}}},
        {"name": "SPARE", "valueFrom": {"configMapKeyRef": {"name": "none", "key": "x", "optional": True}}},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        {"name": "BOTH", "value": "$(WORD) on $(NODE), $$(WORD) $(SPARE)"},
    ]
    lab.kube.create(SECRETS, {"metadata": {"namespace": "default", "name": "late"}})
    lab.submit("env", ["sh", "-c", "env; ls; echo '$(GPUCLOUD_JOB)' >&2; exit 7"], env=env)
    until(lambda: "couldn't find key word in Secret default/late" in lab.job("env").status.message, PATIENCE)
    lab.kube.patch(SECRETS, "default/late", {"stringData": {"word": "hush"}})
    assert lab.finished("env").status.phase is WorkloadPhase.FAILED
    log = lab.log(pod := lab.pod("env"))
    variables = dict(line.split("=", 1) for line in log.splitlines()[:-1])
    assert exit_code(pod) == 7
    assert variables["BOTH"] == f"hush on {pod.spec.node_name}, $(WORD) $(SPARE)"
    ours = {name.removeprefix("GPUCLOUD_") for name in variables if name.startswith(("GPUCLOUD_", "LAB_", "DJANGO"))}
    assert ours == {"JOB", "EPOCH", "URL", "CHECKPOINT", "TOKEN"}
    assert (lab.log(pod, tailLines=1), lab.log(pod, limitBytes=9)) == ("default/env\n", log[:9])


def test_a_flood_keeps_only_its_end_and_a_missing_program_says_so(lab):
    lab.submit("flood", ["seq", "1000000"])
    lab.submit("typo", ["no-such-program"])
    assert lab.finished("flood").status.phase is WorkloadPhase.SUCCEEDED
    log = lab.log(lab.pod("flood"))
    assert PART_BYTES <= len(log) <= 2 * PART_BYTES
    assert log.endswith("999999\n1000000\n")
    assert "cannot start no-such-program: No such file" in lab.finished("typo").status.message
    assert lab.pod("typo").status.container_statuses[0].state.terminated.reason == "StartError"


def test_a_followed_log_has_the_last_words_of_a_pod_that_is_deleted(lab):
    lab.submit("polite", ["sh", "-c", "trap 'echo goodbye; exit 0' TERM; echo hello; while :; do sleep 1 & wait; done"])
    lab.logs(pod := lab.pod("polite"), "hello")
    stream = iter(lab.kube.stream(f"{PODS.path(pod.key)}/log", {"follow": "true"}, PATIENCE))
    first = next(stream)
    lab.kube.delete(GPU_JOBS, lab.job("polite"))
    assert first + b"".join(stream) == b"hello\ngoodbye\n"


def test_a_command_that_ignores_sigterm_is_killed_after_its_grace_with_all_that_it_started(lab):
    lab.submit("stubborn", ["sh", "-c", STUBBORN], checkpointGraceSeconds=600)
    lab.logs(pod := lab.pod("stubborn"), "ready")
    processes = lab.processes(pod)
    lab.kube.delete(PODS, pod)
    lab.submit("meanwhile", ["sleep", "1"])
    lab.finished("meanwhile")
    assert len(alive(processes)) >= 2
    lab.kube.delete(PODS, pod, grace_seconds=1)
    until(lambda: lab.kube.find(PODS, pod.key) is None, PATIENCE)
    assert not alive(processes)


def test_with_one_worker_killed_the_gang_resumes_from_its_checkpoint(lab):
    saved = last_saved(lab.log(ring(lab, "killed")))
    lab.processes(lab.pod("killed", 2))[0].kill()
    first = first_attempt_ended(lab, "killed")
    assert (first.reason, first.culprit.worker) == (EndReason.WORKER_FAILED, 2)
    assert parse_timestamp(first.addressed_at) + DNS_SECONDS <= parse_timestamp(
        first.started_at
    )  # its kubelets held it
    logs = [lab.logs(lab.pod("killed", rank, epoch=2), " step ") for rank in range(4)]
    [resumed] = {int(re.search(r"resumes from step (\d+)", log)[1]) for log in logs}
    assert resumed >= saved
    assert last_saved(lab.logs(lab.pod("killed", epoch=2), "saved step")) > resumed


@pytest.mark.parametrize("delay", ["2", "0"])
def test_the_worker_that_failed_first_is_named_although_its_peers_exit_before_it(lab, tmp_path, delay):
    lab.submit(name := f"first-{delay}", ["python", str(LINGERING_GANG), str(tmp_path), delay], workers=3)
    attempt = lab.finished(name).status.attempt
    error = "FileNotFoundError: [Errno 2] No such file or directory: 'shard-7.bin'"
    assert (attempt.culprit.worker, attempt.cause.kind, attempt.last_line) == (2, "Code", error)
    assert attempt.message.startswith("worker 2 on ")
    assert error in lab.log(lab.pod(name, 2))
    assert not [each for each in lab.kube.list(SIGNALS) if lab.job(name).metadata.uid in each.name]


def test_sigterm_saves_the_last_whole_step(lab, tmp_path):
    lab.submit("notice", **{**EXAMPLE, "workers": 2, "args": [*BRISK, "--every=100000", "--steps=100000"]})
    pod = lab.pod("notice")
    until(lambda: (ring_row(lab, "notice").get("measured") or {}).get("step"), PATIENCE)
    lab.processes(pod)[0].terminate()
    step = int(re.search(r"terminated at step (\d+)", lab.logs(pod, "terminated at step"))[1])
    assert checkpoint(lab, "notice", tmp_path)["step"] == step > 0


def test_the_worker_that_stopped_is_the_culprit_whether_real_or_simulated_and_in_reports_or_logs(lab):
    simulated = {"blame": BLAME, "watchdog": NCCL}
    for name in simulated:
        lab.submit(name, None, workers=5, hangSeconds=5, podAnnotations={REPORTS: "true"})
    ring(lab, "stopped", hangSeconds=12, checkpointGraceSeconds=1, maxRestarts=0)
    lab.annotate(PODS, lab.pod("stopped", 2).key, {FROZEN: "true"})
    lab.annotate(PODS, lab.pod("blame", 1).key, {SLOW: "compute"})
    until(lambda: [each["worker"] for each in ring_row(lab, "blame").get("stragglers", ())] == [1], PATIENCE)
    for name, how in simulated.items():
        lab.annotate(PODS, lab.pod(name, 3).key, {HANG: how})
    for name, worker, basis in (("stopped", 2, "3 ranks each wait"), ("blame", 3, "4 ranks"), ("watchdog", 3, "NCCL")):
        attempt = first_attempt_ended(lab, name)
        assert (attempt.reason, attempt.culprit.worker) == (EndReason.HUNG, worker), attempt.message
        assert attempt.culprit.basis.startswith(basis)


def test_an_old_gang_that_wakes_behind_a_partition_cannot_overwrite_the_new_ones_checkpoint(lab, tmp_path):
    lab.kube.create(CONFIG_MAPS, {"metadata": {"namespace": "default", "name": "run"}, "data": {"steps": "100000"}})
    env = [{"name": "STEPS", "valueFrom": {"configMapKeyRef": {"name": "run", "key": "steps"}}}]
    old = ring(lab, "split", "$(STEPS)", workers=2, env=env)
    nodes, [process] = lab.job("split").status.nodes, lab.processes(old)
    for node in nodes:
        lab.annotate(NODES, node, {FROZEN: "true"})
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    end = last_saved(lab.log(old)) + 23
    lab.kube.patch(CONFIG_MAPS, "default/run", {"data": {"steps": str(end)}})
    for node in nodes:
        lab.annotate(NODES, node, {SILENT: "true"})
    job = lab.finished("split")
    assert (job.status.phase, job.status.attempts[0].reason) == (WorkloadPhase.SUCCEEDED, EndReason.NODE_LOST)
    assert process.status() == psutil.STATUS_STOPPED

    for node in nodes:
        lab.annotate(NODES, node, {FROZEN: None})
    until(lambda: not alive([process]), PATIENCE)
    # The machine is still cut off, so its kubelet serves no log.
    log = (lab.console.state / "lab/pods" / old.metadata.uid / "0.log").read_text()
    assert re.search(r"checkpoint of step \d+ refused: .*epoch", log), log
    kept = checkpoint(lab, "split", tmp_path)
    assert (kept["epoch"], kept["step"]) == (2, end)
    for node in nodes:  # or kube-scheduler may give one of them the next test's pod
        lab.annotate(NODES, node, {SILENT: None})


def test_the_demos_jobs_and_other_pods_are_only_simulated(lab, tmp_path):
    command = ["sh", "-c", f"touch {tmp_path}/ran; exit 0"]
    lab.submit("demo", command, labels={DEMO: "true"})
    spec = {"restartPolicy": "Never", "containers": [{"name": "a", "image": "x:1", "command": command}]}
    plain = lab.kube.create(PODS, {"metadata": {"namespace": "default", "name": "plain"}, "spec": spec})
    for pod in (lab.pod("demo"), plain):
        lab.logs(pod, "[simulated] succeeded")
    assert not (tmp_path / "ran").exists()


def test_logs_survive_a_restart_a_kill_of_the_leader_and_a_cancellation(lab, tmp_path, monkeypatch, capsys):
    def saved(rank, epoch):
        answer = lab.console.request("GET", f"/api/v1/jobs/default/talk/logs?rank={rank}&epoch={epoch}&tail=5000")
        return answer.json().get("log", "").split()

    def followed(epoch=2):
        """What is saved of the attempt, which a follower gets instead of what the pods have."""
        answer = lab.console.request("GET", f"/api/v1/jobs/default/talk/logs/text?epoch={epoch}&follow=true")
        return answer.json().get("text")

    # It crashes once its log is being followed, since a deletion waits only a few seconds for one that is not.
    cued = f"echo ready && until [ -e '{tmp_path}/cue' ]; do sleep 0.1; done"
    crash = f'[ "$GPUCLOUD_EPOCH$PET_NODE_RANK" = 11 ] && {cued} && echo KeyError && exit 1'
    script = f"{crash}; trap 'echo goodbye; exit' TERM; n=0; while :; do echo $$((n += 1)); sleep 0.2; done"
    lab.submit("talk", ["sh", "-c", script], workers=2, maxRestarts=1)
    until(lambda: "[1] ready\n" in (followed(epoch=1) or ""), PATIENCE)
    (tmp_path / "cue").touch()
    second = lab.pod("talk", epoch=2)
    until(lambda: "[0] 2\n" in (followed() or ""), PATIENCE)

    os.kill(lab.console.pid("worker"), signal.SIGKILL)
    later = len(lab.log(second).split()) + 5
    until(lambda: followed().count(f"] {later}\n") == 2, PATIENCE)
    assert lab.console.request("POST", "/api/v1/jobs/default/talk/cancel", {}).status == 200
    until(lambda: not lab.kube.find(PODS, second.key) and followed().count("goodbye") == 2, PATIENCE)

    assert saved(1, 1) == ["ready", "KeyError"]
    for rank in (0, 1):
        *numbers, last = (word for word in saved(rank, 2) if word != "Terminated")
        assert (numbers, last) == ([str(each + 1) for each in range(len(numbers))], "goodbye")
    for name, value in {"URL": lab.console.url, "TOKEN": lab.console.token}.items():
        monkeypatch.setenv(f"GPUCLOUD_{name}", value)
    monkeypatch.setenv("KUBECONFIG", str(lab.console.state / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert main(["logs", "default/talk", "--all", "--epoch", "1"]) == 0
    assert "[1] KeyError\n" in capsys.readouterr().out
    assert main(["logs", "default/talk", "--uid", "another"]) == 1


@pytest.mark.last
def test_nothing_outlives_the_lab_and_the_next_run_executes_nothing_without_the_flag(lab, tmp_path):
    for name in ("left", "ended"):
        lab.submit(name, ["sh", "-c", STUBBORN])
        lab.logs(lab.pod(name), "ready")
    processes = lab.processes(pod := lab.pod("left"))
    lab.annotate(PODS, lab.pod("ended").key, {EXIT_CODE: "9"})
    lab.annotate(PODS, pod.key, {FROZEN: "true"})
    lab.finished("ended")
    assert exit_code(lab.pod("ended")) == 9
    until(lambda: {each.status() for each in processes} == {psutil.STATUS_STOPPED})
    assert lab.console.stop() == 0
    until(lambda: not alive(processes), 5)

    with lab_running(lab.console.state) as again:
        again.submit("later", ["sh", "-c", f"touch {tmp_path}/ran; exit 0"])
        again.logs(again.pod("later"), "[simulated] succeeded")
        assert not (tmp_path / "ran").exists()
        assert "Warning" not in again.console.output
        again.finished("left")
        assert (exit_code(again.pod("left")), again.log(pod)) == (255, "ready\n")
