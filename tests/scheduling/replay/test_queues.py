"""Queue files, and the columns of a job file that go with them."""

import pytest

from controllers.api.gpuqueue import QueueSpec
from controllers.scheduling.replay.nodes import ListedNode
from controllers.scheduling.replay.queues import read_queues
from controllers.scheduling.replay.run import replay
from controllers.scheduling.replay.trace import TraceJob, read_jobs
from controllers.util.tabular import TableError
from tests.support.builders import gang

QUEUES = "queue,guaranteed,limit,max_priority,min_run_seconds,time_sharing\nvision,1024,,-5,7200,yes\nidle,,0,,,\n"
JOBS = (
    "job_id,submission_time,duration,num_gpu,workers,team,queue,priority,checkpoints,cancel_time,node_selector\n"
    "a,5,60,6,3,eyes,vision,-1000,no,70,pool=big zone=\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "file.csv").write_text(text)
        return tmp_path / "file.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        QUEUES,
        "Quotas\n" + QUEUES.replace(",", ";").replace("1024", "1.024").replace("yes", "TRUE").replace("-5", "\u22125"),
    ],
)
def test_an_empty_cell_of_a_queue_file_sets_no_bound_and_a_zero_does(saved, text):
    vision = QueueSpec(guaranteed=1024, max_priority=-5, min_run_seconds=7200, time_sharing=True)
    assert read_queues(saved(text)) == {"vision": vision, "idle": QueueSpec(limit=0)}


def test_a_job_has_its_team_queue_priority_and_workers(saved):
    wanted = gang(3, 2, selector=(("pool", "big"), ("zone", "")))
    job = TraceJob("a", wanted, 5, 60, "vision", "eyes", -1000, checkpoints=False, cancelled=70)
    assert read_jobs(saved(JOBS)) == [job]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_queues, QUEUES + "idle,1\n", "line 4, column queue: idle is listed twice"),
        (read_queues, QUEUES.replace("1024,", "1024,8"), "column limit: must not be less than the 1,024 that are"),
        (read_queues, QUEUES.replace("7200", ""), "column min_run_seconds: must be set for time-sharing"),
        (read_queues, QUEUES + "```\n", "line 4, column queue: '```' is not a queue's name"),
        (read_jobs, JOBS.replace("pool=big", "**pool=big**"), "column node_selector: .* is not a label and its value"),
        (read_queues, "queue,weight\na,0\n", "column weight: must be between 1 and 1,000,000"),
        (read_queues, "queue,quota\na,8\n", "has no column guaranteed"),
        (read_jobs, JOBS.replace("6,3", "6,4"), "column workers: the job's 6 GPUs cannot be divided equally among 4"),
        (read_jobs, JOBS.replace("-1000", "high"), "column priority: 'high' is not a whole number"),
        (read_jobs, JOBS.replace("-1000", "3000000000"), "column priority: a priority is between"),
        (read_jobs, JOBS.replace("no,", "maybe,"), "column checkpoints: 'maybe' is neither yes nor no"),
        (read_jobs, JOBS.replace("70", "4"), "column cancel_time: 4 is before the job was submitted"),
        (read_jobs, JOBS.replace("pool=big", "big"), "column node_selector: 'big' is not a label and its value"),
    ],
    ids=lambda value: str(value)[-24:] if isinstance(value, str) else "",
)
def test_a_wrong_cell_is_refused_with_the_cause(saved, read, text, message):
    with pytest.raises(TableError, match=message):
        read(saved(text))


def test_a_job_that_is_cancelled_in_line_is_not_said_to_wait_for_ever_and_no_node_is_taken_twice():
    jobs = [
        TraceJob("runs", gang(1, 8), 0, 100, running_on=("a",)),
        TraceJob("no-room", gang(1, 8), 0, 100, running_on=("a",), cancelled=50),
        TraceJob("no-node", gang(1, 8), 0, 100, running_on=("gone",)),
    ]
    result = replay([ListedNode("a", 8, "", 1000, 1024, "")], jobs)
    assert ([(each.job.name, each.wait) for each in result.placed], result.cancelled, result.warnings()) == (
        [("runs", 0), ("no-node", 100)],
        1,
        [],
    )
