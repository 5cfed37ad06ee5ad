"""Commands that divide nodes' GPUs."""

import re
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import asdict

import msgspec

from controllers.actions import claims as orders
from controllers.actions import sharing as actions
from controllers.actions.outcome import Refused
from controllers.api.gpuclaim import CardGroup, ClaimMode, GpuClaimSpec, SliceRequest, WhenBusy
from controllers.cli.adding import AddCommand
from controllers.cli.fleet import connect, report, whoami
from controllers.cli.output import show, show_preview
from controllers.config import Config, SettingError
from controllers.util.units import size_as_quantity
from controllers.util.words import job_name


def commands(add: AddCommand) -> None:
    sub = add(share, "divide nodes' GPUs by time-slicing, MPS or MIG, or undo that")
    sub.add_argument("nodes", nargs="+", metavar="NODE")
    how = sub.add_mutually_exclusive_group(required=True)
    how.add_argument("--time-slicing", type=int, metavar="N", help="shares of each card; 1 switches sharing off")
    how.add_argument("--mps", type=int, metavar="N")
    how.add_argument("--mig", type=_group, action="append", metavar="[CARDS:]PROFILE=N,...", help="as 0,1:3g.40gb=2")
    how.add_argument("--slices", type=_need, metavar="NxMEMORY", help="MIG slices of the smallest profile, as 6x18Gi")
    how.add_argument("--undo", action="store_true")
    sub.add_argument("--when-busy", choices=("wait", "drain"), help="without it, a busy node is refused")
    sub.add_argument("--dry-run", action="store_true", help="only say what would change")
    sub.add_argument("--reason", default="")
    add(claims, "list the GpuClaims that are open").add_argument("--all", action="store_true", help="released ones too")
    claim_parser = add(claim, "hurry a change of sharing that waits, by evicting what runs there, or call it off")
    claim_parser.add_argument("verb", choices=orders.ORDERS)
    claim_parser.add_argument("claim", metavar="CLAIM", help="its name, or that of its node")
    claim_parser.add_argument("--dry-run", action="store_true", help="only say what would happen")
    claim_parser.add_argument("--reason", default="")


def share(args: Namespace) -> None:
    config = _config()
    client = connect(args)
    wanted = _wanted(args)
    if not args.dry_run:
        when_busy = WhenBusy(args.when_busy.title()) if args.when_busy else None
        report(args, actions.share(client, config, args.nodes, wanted, when_busy, args.reason, whoami(client)))
        return
    changes = actions.preview(client, config, args.nodes, wanted)
    lines = []
    for change in changes:
        lines += [change.sentence, *[f"  but for now {change.obstacle}"] * bool(change.obstacle)]
        lines += [f"  it waits for {job_name(impact.id)}, or a drain {impact.sentence}" for impact in change.holders]
    data = [
        {
            "node": each.node,
            "before": each.before,
            "after": each.after,
            "holders": [asdict(impact) for impact in each.holders],
        }
        for each in changes
    ]
    show(args.output, data, (), ([line] for line in (*lines, *actions.consequences(changes, wanted))))


def claims(args: Namespace) -> None:
    found = [actions.summarize_claim(each) for each in actions.claims(connect(args)) if args.all or not each.finished]
    rows = ([each.name, ",".join(each.nodes), each.mode, each.release or each.phase, each.message] for each in found)
    show(args.output, msgspec.to_builtins(found), ("NAME", "NODES", "MODE", "STATE", "MESSAGE"), rows)


def claim(args: Namespace) -> None:
    config = _config()
    client = connect(args)
    on_that_node = [each.name for each in actions.claims(client) if not each.finished and args.claim in each.spec.nodes]
    name = on_that_node[0] if len(on_that_node) == 1 else args.claim
    plan = orders.ORDERS[args.verb](client, config, name)
    if args.dry_run:
        show_preview(args.output, plan.preview.row())
    else:
        report(args, plan.act(args.reason, whoami(client)))


def _config() -> Config:
    try:
        return Config.from_environment()
    except SettingError as error:
        raise Refused(str(error)) from None


def _wanted(args: Namespace) -> GpuClaimSpec | None:
    if args.mig or args.slices:
        return GpuClaimSpec((), ClaimMode.MIG, layout=tuple(args.mig or ()), need=args.slices)
    if args.mps is not None:
        return actions.by_replicas(ClaimMode.MPS, args.mps)
    return None if args.undo else actions.by_replicas(ClaimMode.TIME_SLICING, args.time_slicing)


def _group(text: str) -> CardGroup:
    pair = r"[\w.+]+=\d{1,3}"
    match = re.fullmatch(rf"(?:(\d{{1,3}}(?:,\d{{1,3}})*):)?(whole|{pair}(?:,{pair})*)", text.lower().replace(" ", ""))
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a layout such as 1g.10gb=7, 0,1:3g.40gb=1,2g.20gb=2 or whole")
    slices: dict[str, int] = {}
    for name, number in re.findall(r"([\w.+]+)=(\d+)", match[2]):
        slices[name] = slices.get(name, 0) + int(number)
    return CardGroup(tuple(int(card) for card in match[1].split(",")) if match[1] else (), slices)


def _need(text: str) -> SliceRequest:
    # No slice is measured in bits or thousandths, so here the case of a letter says nothing.
    match = re.fullmatch(r"(?:(\d{1,3}) ?X ?)?(.*[A-Z])", text.strip().upper())
    with suppress(ValueError):
        if match:
            return SliceRequest(size_as_quantity(match[2]), int(match[1] or 1))
    raise ArgumentTypeError(f"{text!r} is not a number of slices and their memory, such as 6x18Gi or 2x40GB")
