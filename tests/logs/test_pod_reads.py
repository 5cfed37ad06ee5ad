from types import SimpleNamespace

from controllers.logs import pod_reads
from controllers.logs.saved import LineFilter
from tests.logs.support import stamped
from tests.support.builders import running, worker


def test_a_long_tail_of_blank_lines_is_bounded_over_all_pods(monkeypatch):
    monkeypatch.setattr(pod_reads, "MERGE_LINES", 40)
    monkeypatch.setattr(pod_reads, "LEAST_LINES", 5)
    gang = running("a", "b", "c", "d")
    flood = SimpleNamespace(stream=lambda *_: [stamped(*((second, "") for second in range(100)))])
    reader = pod_reads.PodReader(flood, [worker(gang, rank) for rank in range(4)], {}, following=False)
    assert len(reader.last_lines(LineFilter(None), 10**9)) == 40
