import pytest

from controllers.client.transport import Transport

FILES = {
    "nodes.csv": "sn,cpu_milli,memory_mib,gpu\nn1,1000,1024,8\n",
    "jobs.csv": "job_id,team,queue,submission_time,duration,num_gpu\nx,a,a,0,100,8\ny,b,b,40,10,8\n",
    "queues.csv": "queue,guaranteed\na,0\nb,8\n",
}
FIGURES = {"jobs": 2, "nodes": 1, "queues": 2, "meanWaitSeconds": 30, "utilisationPercent": 50}


@pytest.fixture
def asked(monkeypatch):
    """The queries that reach a console whose trace is FILES."""
    queries = []

    def get(_self, _route, **query):
        queries.append(query)
        period = {"from": "2026-03-01T00:00:00Z", "to": "2026-03-02T00:00:00Z"}
        return {**period, **FIGURES, "notes": ["A note."], "files": {**FILES, "../other.csv": ""}}

    monkeypatch.setenv("GPUCLOUD_URL", "http://127.0.0.1")
    monkeypatch.setenv("GPUCLOUD_TOKEN", "token")
    monkeypatch.setattr(Transport, "get", get)
    return queries


def test_an_export_writes_three_files_which_replay_reads_with_their_queues(offline, asked, tmp_path):
    trace = tmp_path / "new/march"
    result = offline("trace", "export", trace, "--from", "2026-03-01", "--to", "2026-03-01")
    assert (result.code, asked) == (0, [{"from": "2026-03-01", "to": "2026-03-01", "last": None}])
    assert {each.name: each.read_text() for each in tmp_path.rglob("*.csv")} == FILES
    assert "A note." in result.err
    for files in ([trace], ["--jobs", trace / "jobs.csv", "--nodes", trace / "nodes.csv"]):
        assert "Mean wait of b 0 s" in " ".join(offline("replay", *files).out.split())
    (tmp_path / "other.csv").write_text("queue,limit\na,\n")
    result = offline("replay", trace, "--queues", tmp_path / "other.csv")
    assert "Mean wait of b 60 s" in " ".join(result.out.split())
    assert "other.csv does not list b" in result.err


def test_an_export_overwrites_nothing_unless_it_is_forced(offline, asked, tmp_path):
    (tmp_path / "queues.csv").write_text("mine")
    result = offline("trace", "export", tmp_path)
    assert (result.code, asked, [each.read_text() for each in tmp_path.iterdir()]) == (1, [], ["mine"])
    assert "already has queues.csv; choose another directory, or add --force" in result.err
    assert "is not a directory" in offline("trace", "export", tmp_path / "queues.csv", "--force").err
    assert offline("trace", "export", tmp_path, "--force").code == 0
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == FILES
