"""What is left out of a job's code, compared with what git itself leaves out."""

import codecs
import os
import random
import stat
import subprocess

import pytest

from controllers.code.ignore import IgnoreRules
from controllers.code.listing import list_directory
from tests.code.support import Link, tree

NAMES = ("a", "b", "ab", "a.o", "B1", "a b", "a ", "#a", "!a", "[a]", "*", "é", "-", "]")
# Not `a**`, which git takes for `a` and a leading `**`, against its own manual.
WORDS = (
    *(*NAMES, "*", "*", "**", "**", "***", "?", "??", "*.o", "a*", "*b", "a**b", "**b", "a?", "*a*", "[ab]", "[!a]"),
    *("[^a]*", "[a-b]*", "[b-a]", "[]]", "[!]]", "[a-]", "[\\]a]", "[[:upper:]][[:digit:]]", "[[:nothing:]]", "[a"),
    *("a\\ ", "a  ", "\\#a", "\\!a", "\\[a]", "\\*", "a\\", "a[/]b", "[]"),
)


def git(directory, *arguments):
    env = {"PATH": os.environ["PATH"], "HOME": str(directory), "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    return subprocess.run(
        ["git", *identity, *arguments], cwd=directory, env=env, capture_output=True, check=True
    ).stdout


def kept_by_git(directory):
    return set(os.fsdecode(git(directory, "ls-files", "-z", "--others", "--exclude-standard")).split("\0")[:-1])


def kept(directory):
    return {each.path for each in list_directory(directory) if not stat.S_ISDIR(each.mode)}


def random_rules(draw):
    def line():
        glob = "/".join(draw.choices(WORDS, k=draw.choice((1, 1, 1, 2, 2, 3))))
        return draw.choice(("", "", "!")) + draw.choice(("", "", "/")) + glob + draw.choice(("", "", "", "/"))

    text = draw.choice(("\n", "\r\n")).join(line() for _ in range(draw.randint(1, 4)))
    return draw.choice((b"", codecs.BOM_UTF8)) + text.encode()


def random_tree(draw, prefix, depth):
    entries = {f"{prefix}/.gitignore": random_rules(draw)} if depth == 2 or draw.random() < 0.3 else {}
    for name in draw.sample(NAMES, 4):
        if depth and draw.random() < 0.5:
            entries |= random_tree(draw, f"{prefix}/{name}", depth - 1)
        else:
            entries[f"{prefix}/{name}"] = Link(".") if draw.random() < 0.1 else ""
    return entries


def test_random_rules_leave_out_what_git_leaves_out(tmp_path, pytestconfig):
    first = pytestconfig.getoption("first_case")
    seeds = range(first, first + 3 * pytestconfig.getoption("cases"))
    entries = {
        path: each for seed in seeds for path, each in random_tree(random.Random(seed), f"case{seed}", 2).items()
    }
    git(tree(tmp_path, entries), "init")
    expected = kept_by_git(tmp_path)
    assert 0.3 < len(expected) / len(entries) < 0.95
    assert kept(tmp_path) == expected


def test_the_rules_of_parents_count_up_to_the_root_of_the_repository_and_of_a_worktree(tmp_path):
    files = {f"src/app/{name}": "" for name in ("outer", "excluded", "by-root", "by-parent", "back.o", "gone.o")}
    rules = {".gitignore": "/src/app/by-root\n*.o\n", "src/.gitignore": "app/by-parent\n!back.o\n"}
    repository = tree(tree(tmp_path, {".gitignore": "outer\n"}) / "repository", files | rules)
    git(repository, "init")
    git(repository, "commit", "--allow-empty", "-m", "Begin")
    git(repository, "worktree", "add", "../worktree")
    tree(repository, {".git/info/exclude": "excluded\n"})
    for root in (repository, tree(tmp_path / "worktree", files | rules)):
        assert kept(root / "src/app") == kept_by_git(root / "src/app") == {"outer", "back.o"}
        assert kept(root) == kept_by_git(root)


def test_a_directory_that_is_no_repository_follows_its_own_rules_only(tmp_path):
    tree(tmp_path, {".gitignore": "a\n", "code/.gitignore": "b\n", "code/a": "", "code/b": ""})
    assert kept(tmp_path / "code") == {".gitignore", "a"}


def test_a_directory_that_its_repository_ignores_is_uploaded_when_it_is_named(tmp_path):
    tree(tmp_path, {".git": None, ".gitignore": "*\n", "build/.gitignore": "b\n", "build/a": "", "build/b": ""})
    assert kept(tmp_path / "build") == {".gitignore", "a"}


def test_a_submodule_follows_its_own_rules_and_ours(tmp_path):
    rules = {
        ".git": None,
        ".gitignore": "a\n",
        ".gpucloudignore": "b\n.g*\n",
        "lib/.git": "gitdir: ../.git/modules/lib\n",
    }
    tree(tmp_path, {**rules, ".git/modules/lib/info/exclude": "c\n", "a": "", "lib/a": "", "lib/b": "", "lib/c": ""})
    assert kept(tmp_path) == {"lib/a"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_our_own_file_overrides_every_gitignore(tmp_path, encoding):
    rules = {".gpucloudignore": "!*.so\r\ndocs/\r\n.g*\r\n".encode(encoding), "lib/.gitignore": "*.so\n!docs/\n"}
    assert kept(tree(tmp_path, {**rules, "lib/fast.so": "", "lib/docs/a": ""})) == {"lib/fast.so"}


def test_patterns_match_paths_that_have_the_separator_of_windows(tmp_path, monkeypatch):
    rules = IgnoreRules().within(tree(tmp_path, {".gitignore": ".env\n/data/raw"}))
    paths = [f"{tmp_path}/{each}".replace("/", "\\") for each in (".git", "a/.env", "data/raw", "a/data/raw")]
    with monkeypatch.context() as patch:
        patch.setattr(os, "sep", "\\")
        ignored = [rules.ignores(each, is_directory=False) for each in paths]
    assert ignored == [True, True, True, False]


def test_the_global_ignore_file_counts_last_with_or_without_git(tmp_path, git_home, monkeypatch):
    def uploaded():
        return [each.path for each in list_directory(tmp_path / "src")]

    git(tree(tmp_path, {".gitignore": "!keep.key", "src/a.key": "", "src/keep.key": "", "src/notes": ""}), "init")
    tree(git_home, {".config/git/ignore": "*.key", "named": "/src/notes"})
    assert uploaded() == ["keep.key", "notes"]
    tree(git_home, {".gitconfig": "[core]\nexcludesFile = ~/named"})
    assert uploaded() == ["a.key", "keep.key"]
    monkeypatch.setenv("PATH", str(git_home))
    assert uploaded() == ["keep.key", "notes"]
