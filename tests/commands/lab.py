"""A lab that really runs commands, as its user sees it."""

from contextlib import contextmanager, suppress

import psutil

from controllers.api.gpujob import GPU_JOBS
from controllers.jobs.pods import pod_name
from controllers.kube.client import Client
from controllers.kube.errors import KubeError
from controllers.kube.resources import PODS
from tests.support.running import Console
from tests.support.waiting import until

PATIENCE = 90


class Lab:
    def __init__(self, console):
        self.console, self.kube = console, Client.connect(console.ready["kubeconfig"])

    def submit(self, name, command, labels=None, **spec):
        spec = {"image": "example.invalid/x:1", "command": command, "gpus": 1, "maxRestarts": 0, **spec}
        metadata = {"namespace": "default", "name": name, "labels": labels}
        self.kube.create(GPU_JOBS, {"metadata": metadata, "spec": spec})

    def job(self, name):
        return self.kube.get(GPU_JOBS, f"default/{name}")

    def finished(self, name):
        until(lambda: self.job(name).status.finished, PATIENCE)
        return self.job(name)

    def pod(self, name, rank=0, epoch=1):
        def current():
            job = self.job(name)
            pod = job.status.epoch == epoch and self.kube.find(PODS, f"default/{pod_name(job, rank)}")
            return pod and pod.status.phase != "Pending" and pod

        return until(current, PATIENCE)

    def log(self, pod, **query):
        return self.kube.read(f"{PODS.path(pod.key)}/log", query).decode()

    def logs(self, pod, text):
        """Its log, once that has the text."""
        log = ""

        def has():
            nonlocal log
            with suppress(KubeError):
                log = self.log(pod)
            return text in log

        try:
            until(has, PATIENCE)
        except AssertionError:
            raise AssertionError(f"{pod.name} has not logged {text!r}: {log[-2000:]}") from None
        return log

    def annotate(self, resource, key, annotations):
        self.kube.patch(resource, key, {"metadata": {"annotations": annotations}})

    def processes(self, pod):
        """The command's own first."""
        for keeper in psutil.Process(self.console.pid("machines")).children():
            with suppress(psutil.Error):
                if pod.metadata.uid in "".join(keeper.cmdline()):
                    return keeper.children(recursive=True)
        return []


@contextmanager
def lab_running(state, *arguments, **settings):
    with Console(state, *arguments, **settings) as console:
        yield Lab(console)


def alive(processes):
    found = []
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            found += [each] if each.is_running() and each.status() != psutil.STATUS_ZOMBIE else []
    return found


def exit_code(pod):
    return pod.status.container_statuses[0].state.terminated.exit_code
