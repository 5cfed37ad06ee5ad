import json

import pytest
from msgspec.structs import replace

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.kube.objects import OwnerReference
from controllers.streaming.channels import exit_status
from controllers.streaming.forwarding import PortPair, listening
from controllers.streaming.workers import choose_pod
from tests.support.builders import running, worker

JOB = running("a", "b")
POD = worker(JOB, 1)


def altered(**metadata):
    return replace(POD, metadata=replace(POD.metadata, **metadata))


@pytest.mark.parametrize(
    "other",
    [
        worker(JOB, 0),
        worker(JOB, 1, "Pending"),
        worker(JOB, 1, "Failed"),
        altered(owner_references=()),
        altered(owner_references=(OwnerReference("CheckRun", JOB.name, JOB.metadata.uid, True),)),
        altered(owner_references=(OwnerReference("GpuJob", JOB.name, "an earlier job", True),)),
        altered(name="with-the-same-labels"),
        altered(labels={**POD.metadata.labels, names.EPOCH: "0"}),
    ],
)
def test_only_the_running_pod_of_that_job_rank_and_attempt_is_its_worker(other):
    assert choose_pod(JOB, 1, [POD]) is POD
    with pytest.raises(Refused, match=r"worker 1 of .* is not running"):
        choose_pod(JOB, 1, [other])


def test_a_pod_on_its_nodes_network_is_never_entered():
    with pytest.raises(Refused, match="its node's network"):
        choose_pod(JOB, 1, [replace(POD, spec=replace(POD.spec, host_network=True))])


def test_the_exit_status_is_read_from_the_servers_status_and_never_guessed():
    failure = {"metadata": {}, "status": "Failure", "reason": "NonZeroExitCode", "message": "command terminated"}
    causes = [{"reason": "ExitCode", "message": "130"}]
    assert exit_status(b'{"metadata":{},"status":"Success"}') == 0
    assert exit_status(json.dumps({**failure, "details": {"causes": causes}}).encode()) == 130
    with pytest.raises(Refused, match="cannot run the command: command terminated"):
        exit_status(json.dumps({**failure, "details": {"causes": [{"message": "7"}]}}).encode())
    for cut_short in (b"", b'{"status":"Succ'):
        with pytest.raises(Refused, match="ended before the command did"):
            exit_status(cut_short)


def test_ports_are_written_as_for_kubectl():
    assert [PortPair.parse(each) for each in ("80", "8080:80", ":80", "0:80")] == [(80, 80), (8080, 80), *[(0, 80)] * 2]
    for wrong in ("", ":", "0", "80:", "80:0", "65536", "-1", "http", "0.0.0.0:80:80", "²"):
        with pytest.raises(ValueError, match=r"is not \[LOCAL:\]REMOTE"):
            PortPair.parse(wrong)


def test_a_local_port_that_is_taken_is_named():
    with listening([PortPair(0, 80)]) as [first]:
        taken = f"port {first.ports.local}: address already in use; .* with :81"
        with pytest.raises(Refused, match=taken), listening([PortPair(first.ports.local, 81)]):
            pass
