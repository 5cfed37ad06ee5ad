import shlex
import subprocess

import pytest

from controllers.cli.adding import COMPLETE
from controllers.cli.completion import SCRIPTS, candidates
from controllers.cli.main import _parser

PARSER = _parser()


def jobs(given, _typed):
    return {None: ["train", "try", "eval", "t $(reboot)"], "vision": ["vit"]}[given.namespace]


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("log", "login logout logs"),
        ("-n vision resume", "resume resume-job"),
        ("artifact pu", "pull push"),
        ("run x --cod", "--code"),
        ("run x --wor", "--workers --working-dir"),
        ("jobs -o ", "json table"),
        ("jobs --output=j", "--output=json"),
        ("completion ", "bash fish zsh"),
        ("logs -f --tail 5 t", "train try"),
        ("-n vision cancel ", "vit"),
        ("why --namespace=vision ", "vit"),
        ("-n Not_Valid wait e", "eval"),
        ("cancel train ", ""),
        ("run x --code ", ""),
        ("run x -- python --", ""),
        ("unknown ", ""),
    ],
)
def test_commands_flags_choices_and_jobs_are_completed(line, found):
    assert candidates(PARSER, line.split(" "), jobs) == found.split()


def test_with_no_cluster_there_are_no_job_names_and_no_error(offline):
    assert vars(offline(COMPLETE, "logs", "")) == {"code": 0, "out": "", "err": ""}


@pytest.mark.parametrize(
    ("line", "asked", "answer", "inserted"),
    [
        ("gpuctl -n a logs ", "-n|a|logs||", "train", "train"),
        ("gpuctl jobs --output=j", "jobs|--output=j|", "--output=json", "json"),
    ],
)
def test_bash_hands_over_the_words_up_to_the_cursor_and_inserts_the_answer(line, asked, answer, inserted, tmp_path):
    session = f"""
        {SCRIPTS["bash"]}
        gpuctl() {{ printf '%s|' "$@" >asked; echo {answer}; }}
        COMP_LINE={shlex.quote(f"{line} later")} COMP_POINT={len(line)}
        $(complete -p gpuctl | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "--norc", "-c", session], cwd=tmp_path, text=True) == f"{inserted}\n"
    assert (tmp_path / "asked").read_text() == f"{COMPLETE}|{asked}"
