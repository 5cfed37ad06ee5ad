"""Shell completion. Each shell's script hands gpuctl the words so far, and gpuctl answers from its own parser."""

import re
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace, _SubParsersAction
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from controllers.actions.outcome import Refused
from controllers.cli.adding import COMPLETE, AddCommand
from controllers.cli.console import jobs_for
from controllers.kube.errors import KubeError

PATIENCE_SECONDS = 3.0
_PLAIN = re.compile(r"[-\w./:]+", re.ASCII)

# With no answer, each falls back on the names of files.
SCRIPTS = {
    "bash": f"""\
_gpuctl() {{
    local words line="${{COMP_LINE:0:COMP_POINT}}" each
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    # Bash replaces only what follows the last = or : of a word.
    local last="${{words[${{#words[@]}}-1]}}"
    local kept="${{last%"${{last##*[=:]}}"}}"
    COMPREPLY=()
    while IFS= read -r each; do
        COMPREPLY+=("${{each#"$kept"}}")
    done < <("$1" {COMPLETE} "${{words[@]:1}}" 2>/dev/null </dev/null)
}}
complete -o default -F _gpuctl gpuctl
""",
    "zsh": f"""\
#compdef gpuctl
_gpuctl() {{
    local -a found
    found=(${{(f)"$("${{words[1]}}" {COMPLETE} "${{(@)words[2,CURRENT]}}" 2>/dev/null </dev/null)"}})
    if (( $#found )); then compadd -- $found; else _files; fi
}}
if [[ $funcstack[1] == _gpuctl ]]; then _gpuctl "$@"; else compdef _gpuctl gpuctl; fi
""",
    "fish": f"""\
function __gpuctl_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l program $words[1]
    set -e words[1]
    set -l found ($program {COMPLETE} $words "$last" 2>/dev/null </dev/null)
    if set -q found[1]
        printf '%s\\n' $found
    else
        __fish_complete_path "$last"
    end
end
complete -c gpuctl -f -a '(__gpuctl_complete)'
""",
}

JobNames = Callable[[Namespace, str], Iterable[str]]


def commands(add: AddCommand) -> None:
    sub = add(completion, "print a script that completes gpuctl's commands, flags and job names in a shell")
    sub.add_argument("shell", choices=SCRIPTS)


def completion(args: Namespace) -> None:
    print(SCRIPTS[args.shell], end="")


def job_names(given: Namespace, typed: str) -> list[str]:
    """The names of the jobs that the command would find. Any failure gives none, and soon."""
    namespace, slash, _ = typed.rpartition("/")
    try:
        jobs = jobs_for(given, timeout=PATIENCE_SECONDS).jobs(namespace or None, warn=lambda _: None)
    except (Refused, KubeError):
        return []
    return [f"{namespace}{slash}{job.data['displayName']}" for job in jobs]


def candidates(parser: ArgumentParser, words: Sequence[str], jobs: JobNames = job_names) -> list[str]:
    """What the last of these words could become."""
    *before, typed = words or [""]
    if "--" in before:
        return []
    given = Namespace(kubeconfig=None, context=None, namespace=None)
    positionals = _positionals(parser)
    wanting: Action | None = None  # the flag whose value comes next
    for word in before:
        if wanting:
            _note(given, wanting, word)
            wanting = None
        elif word.startswith("-") and word != "-":
            flag, equals, value = word.partition("=")
            if (action := parser._option_string_actions.get(flag)) and equals:
                _note(given, action, value)
            elif action and action.nargs != 0:
                wanting = action
        elif positionals and isinstance(positionals[0], _SubParsersAction):
            if word not in positionals[0].choices:
                return []
            parser = positionals[0].choices[word]
            positionals = _positionals(parser)
        elif positionals and positionals[0].nargs not in ("*", "+"):
            del positionals[0]

    prefix = ""
    if not wanting and typed.startswith("-"):
        flag, equals, typed_value = typed.partition("=")
        if not equals:
            shown = (each for each in parser._actions if each.help != SUPPRESS)
            return sorted(flag for each in shown for flag in each.option_strings if flag.startswith(typed))
        prefix, typed, positionals = f"{flag}=", typed_value, []
        wanting = parser._option_string_actions.get(flag)
    if (action := wanting or next(iter(positionals), None)) is None:
        return []
    values = jobs(given, typed) if action.metavar == "JOB" else map(str, action.choices or ())
    # A shell puts an answer on the command line as it is, and a group's name is whatever its author wrote.
    return sorted({prefix + each for each in values if each.startswith(typed) and _PLAIN.fullmatch(each)})


def _positionals(parser: ArgumentParser) -> list[Action]:
    return [each for each in parser._actions if not each.option_strings]


def _note(given: Namespace, action: Action, value: str) -> None:
    if action.dest in given:
        with suppress(ArgumentTypeError):
            setattr(given, action.dest, action.type(value) if callable(action.type) else value)
