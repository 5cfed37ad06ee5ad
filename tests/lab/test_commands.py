"""What running real commands rests on. tests/commands/test_processes.py runs them in a whole lab."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.lab.simulators.kubelet import log_files
from controllers.lab.simulators.kubelet.environment import expand
from controllers.lab.simulators.kubelet.log_files import RotatingLog, tail
from controllers.lab.simulators.kubelet.logs import LogQuery, real_log
from tests.console.support import gpucloud, one_sentence


@pytest.mark.parametrize(
    ("text", "expanded"),
    [("$(A)-$(B)", "$(B)-b"), ("$$(A) $$$(B)", "$(A) $b"), ("$(C) $A $(A $", "$(C) $A $(A $"), ("$()", "$()")],
)
def test_references_expand_once_as_in_kubernetes(text, expanded):
    assert expand(text, {"A": "$(B)", "B": "b"}) == expanded


@pytest.mark.parametrize(
    ("data", "lines", "last"),
    [(b"a\nb\nc\n", 2, b"b\nc\n"), (b"a\nb", 1, b"b"), (b"a\rb\n", 5, b"a\rb\n"), (b"a\n", 0, b""), (b"", 1, b"")],
)
def test_a_tail_is_of_whole_lines(data, lines, last):
    assert tail(data, lines) == last


@given(st.lists(st.binary(max_size=8), max_size=12))
def test_a_reader_that_keeps_up_misses_nothing_and_a_late_one_gets_the_end(tmp_path_factory, writes):
    log, followed, offset = RotatingLog(tmp_path_factory.mktemp("log")), b"", 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_files, "PART_BYTES", 8)
        for data in writes:
            log.append(data)
            new, offset = log.read(offset)
            followed += new
        late, _ = log.read()
    assert followed == b"".join(writes)
    assert followed.endswith(late)
    assert min(8, len(followed)) <= len(late) <= 16


def test_a_line_has_the_time_of_its_first_byte_and_older_lines_can_be_left_out(tmp_path, monkeypatch):
    log = RotatingLog(tmp_path)
    for at, data in ((1_000_000_007, b"a\nb"), (2_500_000_000, b"c\nd\n")):
        monkeypatch.setattr(log_files, "time", SimpleNamespace(time_ns=lambda at=at: at))
        log.append(data)
    kubelets = SimpleNamespace(commands=SimpleNamespace(output=lambda _: log))

    def read(**query):
        return b"".join(real_log(kubelets, None, LogQuery.parse(query))).decode().splitlines()

    first, second = "1970-01-01T00:00:01.000000007Z", "1970-01-01T00:00:02.500000000Z"
    assert read(timestamps="true") == [f"{first} a", f"{first} bc", f"{second} d"]
    assert read(timestamps="true", tailLines="1") == [f"{second} d"]
    assert read(sinceTime="1970-01-01T00:00:02Z") == ["d"]


@pytest.mark.integration
def test_commands_are_run_only_in_the_lab_and_only_for_a_console_on_loopback(tmp_path):
    elsewhere = gpucloud(tmp_path, "up", "--run-commands", "--kubeconfig", "no-such-file")
    assert "does not go with --kubeconfig" in one_sentence(elsewhere)
    published = gpucloud(tmp_path, "up", "--port", 0, "--run-commands", allowed_hosts="console.example.invalid")
    assert "unset GPUCLOUD_ALLOWED_HOSTS" in one_sentence(published)
