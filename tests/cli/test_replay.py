import json
import re
import subprocess
import sys

import pytest

NODES = "sn,cpu_milli,memory_mib,gpu,model,domain\na,1000,1024,8,T4,one\nb,1000,1024,8,T4,two\n"
JOBS = "job_id,submission_time,duration,num_gpu\nfirst,0,100,16\nsecond,40,100,8\n"


@pytest.fixture
def replay(offline, tmp_path):
    def run(*flags, jobs=JOBS):
        (tmp_path / "nodes.csv").write_text(NODES)
        (tmp_path / "jobs.csv").write_text(jobs)
        return offline("replay", "--nodes", tmp_path / "nodes.csv", "--jobs", tmp_path / "jobs.csv", *flags)

    return run


def test_replay_needs_no_cluster_and_keeps_its_progress_off_stdout(replay):
    result = replay("-o", "json")
    expected = {
        "jobs": 2,
        "placed": 2,
        "gpuAllocationPercent": 75,
        "meanWaitSeconds": 30,
        "p95WaitSeconds": 60,
        "meanWaitSecondsByGpus": {"8": 60, "16": 0},
        "spreadGangs": 1,
    }
    assert result.code == 0
    assert json.loads(result.out).items() >= expected.items()
    assert "2/2" in result.err


def test_the_table_has_waits_unless_it_is_of_a_fill(replay):
    assert re.search(r"Mean wait for 8 GPUs +60 s", replay().out)
    filled = replay("--fill", "--policy", "first-free").out
    assert re.search(r"Policy +first-free\nJobs placed +1 of 2\nGPUs allocated +100%", filled)
    assert "wait" not in filled


def test_an_ambiguous_file_exits_1_with_one_line(replay):
    result = replay(jobs=JOBS.replace("40", "1.040"))
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert "jobs.csv, line 3, column submission_time: 1.040 could be 1.04 or 1040" in result.err


@pytest.mark.parametrize("flags", [(), ("--fill",)])
def test_the_report_carries_its_own_scripts_and_shows_a_jobs_name_as_text(replay, tmp_path, flags):
    result = replay("--report", tmp_path / "out.html", *flags, jobs=f"{JOBS}<b>R&D</b>,0,1,64\n")
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    markup = re.sub(r"(<script[^>]*>).*?</script>", r"\1", page, flags=re.DOTALL)
    assert result.code == 0
    assert page.count("* plotly.js v") == 1
    assert not re.search(r"\b(src|href)=|<b>", markup)
    assert "<td>&lt;b&gt;R&amp;D&lt;/b&gt;</td>" in markup


def test_a_trace_of_which_nothing_fits_still_gets_its_report(replay, tmp_path):
    result = replay("--report", tmp_path / "out.html", jobs="job_id,submission_time,duration,num_gpu\nvast,0,1,64\n")
    assert result.code == 0
    assert "<dd>0 of 1</dd>" in (tmp_path / "out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "message"),
    [("jobs.csv", "the report would overwrite"), ("absent/out.html", "there is no directory"), ("", "cannot write")],
)
def test_a_report_that_has_no_place_exits_1_and_harms_no_file(replay, tmp_path, name, message):
    result = replay("--report", tmp_path / name)
    assert (result.code, result.out, (tmp_path / "jobs.csv").read_text()) == (1, "", JOBS)
    assert message in result.err


def test_the_other_commands_do_not_load_what_only_replay_needs():
    code = "import sys, controllers.cli.main; print({'numpy', 'plotly', 'rich'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
