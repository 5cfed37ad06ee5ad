"""`gpuctl doctor`: which features will work on a cluster, and what to change for the others."""

import shutil
import textwrap
from argparse import ArgumentTypeError, Namespace
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches

import msgspec

from controllers.actions.outcome import Refused
from controllers.api import names
from controllers.cli.adding import AddCommand
from controllers.cli.fleet import connect
from controllers.cli.output import printable, show
from controllers.client.client import Client
from controllers.doctor.features import NAMES, Feature, named
from controllers.doctor.findings import Cause, FeatureReport, Report, Snippet, State
from controllers.doctor.workers import SELF, VARIABLES, find_worker
from controllers.util.settings import PREFIX, SettingError
from controllers.util.words import capital, count, some

EXIT_STATUS = {State.BLOCKED: 3, State.UNKNOWN: 4}
WIDEST = 120


def commands(add: AddCommand) -> None:
    sub = add(doctor, "say which features will work on the cluster, and what to change; it writes nothing")
    sub.add_argument(
        "features",
        nargs="*",
        type=_feature,
        metavar="FEATURE",
        help=f"judge only these, even if they are off: {', '.join(NAMES)}",
    )
    whose = sub.add_mutually_exclusive_group()
    whose.add_argument(
        "--account",
        type=_account,
        metavar=f"NAMESPACE/NAME|{SELF}",
        help="whose rights to judge; default: the installed worker's",
    )
    whose.add_argument("--console", action="store_true", help="ask a worker, through the console")
    sub.add_argument(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="SETTING=VALUE",
        help="judge as if the worker had this setting, such as REPAIR=full",
    )


def doctor(args: Namespace) -> None:
    from controllers.doctor.report import changes  # its rules load numpy, which would slow every command

    report = _from_console(args) if args.console else _from_cluster(args)
    if chosen := named(args.features):
        features = tuple(each for each in report.features if each.name in chosen)
        report = msgspec.structs.replace(report, features=features, changes=changes(features))
    if args.output == "json":
        show(args.output, msgspec.to_builtins(report), (), ())
    else:
        print(*report_lines(report, chosen, min(WIDEST, shutil.get_terminal_size((WIDEST, 0)).columns)), sep="\n")
    args.status = exit_status(report.features, all_count=bool(chosen))


def exit_status(features: Sequence[FeatureReport], *, all_count: bool) -> int:
    counted = [each.state for each in features if each.enabled or all_count]
    if any(each.enabled is None and each.state in EXIT_STATUS for each in features):  # it may be on, and broken
        counted.append(State.UNKNOWN)
    return EXIT_STATUS.get(max(counted, key=lambda state: state.rank, default=State.WORKS), 0)


def _from_cluster(args: Namespace) -> Report:
    from controllers.doctor.reader import read_snapshot
    from controllers.doctor.report import diagnose

    client = connect(args)
    try:
        worker = find_worker(client, args.account or "", dict(args.set))
    except SettingError as error:
        raise Refused(f"the worker's settings are not valid: {error}") from None
    return diagnose(read_snapshot(client, worker))


def _from_console(args: Namespace) -> Report:
    if args.set:
        raise Refused("a worker judges its own settings, so --set cannot go with --console")
    console = Client()
    try:
        return msgspec.convert(console.api.get("/doctor"), Report)
    except msgspec.ValidationError:
        raise Refused(f"{console.url} is of another release than this gpuctl; use its Doctor page") from None


def report_lines(report: Report, chosen: Collection[Feature], width: int) -> Iterator[str]:
    versions = report.versions
    cluster = [report.server, f"Kubernetes {versions.kubernetes}"]
    cluster += [f"GPU Operator {versions.gpu_operator}"] if versions.gpu_operator else []
    if report.nodes is not None:
        simulated = f" ({report.simulated_nodes:,} simulated)" if report.simulated_nodes else ""
        cluster.append(count(report.nodes, "node") + simulated)
    yield from _wrapped("Cluster   ", ", ".join(cluster), width)
    yield from _wrapped("Rights    ", report.judged.rights, width)
    yield from _wrapped("Settings  ", report.judged.settings, width)
    yield ""
    yield f"{'FEATURE':<14}{'USE':<5}{'STATE':<9}DETAIL"
    for each in report.features:
        use = "-" if each.state is State.UNUSED else {True: "on", False: "off", None: "?"}[each.enabled]
        yield from _wrapped(f"{each.name:<14}{use:<5}{each.state:<9}", each.summary, width)
    unsure = any(each.enabled is None for each in report.features)
    for number, change in enumerate(report.changes, 1):
        later = "" if change.enabled else f" (for features that {'may be' if unsure else 'are'} off)"
        yield ""
        yield from _wrapped(f"{number}. ", capital(change.remedy or "nothing to change") + later, width)
        for cause in change.causes:
            yield from _wrapped("   - ", _cause(cause), width)
        yield from _snippet(change.paste)
    yield from _turning_on([each for each in report.features if each.name in chosen], width)


def _turning_on(features: Sequence[FeatureReport], width: int) -> Iterator[str]:
    for switch in dict.fromkeys(switch for each in features for switch in each.turn_on):
        these = [each.name for each in features if switch in each.turn_on]
        yield ""
        yield from _wrapped("", f"To turn on {some(these, 6)}: {switch.how}", width)
        yield from _snippet(switch.paste)


def _cause(cause: Cause) -> str:
    rest = cause.node_count - len(cause.nodes)
    nodes = f" On {some([*cause.nodes, *([f'{rest:,} more'] if rest else [])], 6)}." if cause.nodes else ""
    return f"{cause.state} ({some(cause.features, 6)}): {cause.what}.{nodes}"


def _snippet(snippet: Snippet | None) -> Iterator[str]:
    """It is neither wrapped nor indented, so that it can be pasted as it is."""
    if snippet:
        yield f"   Paste into {printable(snippet.into)}:"
        yield ""
        yield from map(printable, snippet.text.split("\n"))


def _wrapped(head: str, text: str, width: int) -> list[str]:
    wrapper = textwrap.TextWrapper(
        max(width, 60), head, " " * len(head), break_long_words=False, break_on_hyphens=False
    )
    return wrapper.wrap(printable(text))


def _feature(text: str) -> str:
    if text.lower() not in NAMES:
        raise ArgumentTypeError(f"{text!r} is none of {', '.join(NAMES)}")
    return text.lower()


def _account(text: str) -> str:
    namespace, _, name = text.partition("/")
    if text != SELF and not (names.is_namespace_name(namespace) and names.is_object_name(name)):
        raise ArgumentTypeError(f"{text!r} is neither {SELF} nor a service account as NAMESPACE/NAME")
    return text


def _setting(text: str) -> tuple[str, str]:
    """No message repeats the value, which may be a secret."""
    name, equals, value = text.partition("=")
    variable = PREFIX + name.strip().upper().removeprefix(PREFIX)
    if not equals:
        raise ArgumentTypeError("give a setting as NAME=VALUE, such as REPAIR=full")
    if variable not in VARIABLES:
        near = get_close_matches(variable, VARIABLES, 1, 0.85)
        hint = f"; did you mean {near[0].removeprefix(PREFIX)}?" if near else ""
        raise ArgumentTypeError(f"the name before = is not a setting that the doctor judges{hint}")
    return variable, value
