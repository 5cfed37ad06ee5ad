"""A plan in words, and what would make a migration converge, at what price."""

import math
from typing import NamedTuple

from controllers.migration.model import MOST_ROUNDS, Guest, Mode, Plan, plan, slowest_link
from controllers.units import size_in_words
from controllers.words import duration


class Remedy(NamedTuple):
    name: str
    how: str
    price: str


def time_in_words(seconds: float) -> str:
    if seconds < 1:
        return f"{float(f'{seconds * 1000:.2g}'):g} ms"
    return f"{seconds:.2g} s" if seconds < 10 else duration(seconds)


def link_in_words(rate: float) -> str:
    """Rounded up, since it is a least."""
    step = 10 ** (math.floor(math.log10(rate * 8)) - 2)
    return size_in_words(math.ceil(rate * 8 / step) * step).removesuffix("B") + "bps"


def times(found: Plan) -> dict[str, str]:
    """As its sentence has them, for whatever is shown beside that."""
    seconds = {"total": found.seconds, "pause": found.pause, "lastRound": found.rounds[-1].seconds}
    return {name: time_in_words(each) for name, each in seconds.items()}


def outcome(found: Plan) -> str:
    """Of a plan that converges."""
    said = times(found)
    if found.rounds[-1].exposed:
        return f"in {said['total']} by post-copy, for {said['lastRound']} of which a network fault would lose it"
    slowed = f", slowed by up to {found.throttle}%" if found.throttle else ""
    return f"in {said['total']} with a {said['pause']} pause{slowed}"


def hindrance(guest: Guest, found: Plan) -> str:
    """Why a plan does not converge."""
    rates = f"it dirties {size_in_words(guest.dirty_rate)}/s and the link carries {size_in_words(guest.link)}/s"
    if found.throttle:
        return f"{rates}, and slowing it by {found.throttle}% is not enough"
    return f"{rates}, so {MOST_ROUNDS} rounds are not enough" if len(found.rounds) == MOST_ROUNDS else rates


def summary(guest: Guest, found: Plan) -> str:
    return f"moves {outcome(found)}" if found.converges else f"never converges: {hindrance(guest, found)}"


def remedies(guest: Guest, mode: Mode) -> list[Remedy]:
    found = []
    if mode is Mode.PRE_COPY and (slowed := plan(guest, Mode.AUTO_CONVERGE)).converges:
        price = f"the guest runs up to {slowed.throttle}% slower for {time_in_words(slowed.seconds)}"
        found.append(Remedy("Auto-converge", "set allowAutoConverge", price))
    if link := slowest_link(guest, Mode.PRE_COPY):
        found.append(
            Remedy(
                "A faster link",
                "raise bandwidthPerMigration, or use a faster network",
                f"at least {link_in_words(link)}",
            )
        )
    exposed = time_in_words(plan(guest, Mode.POST_COPY).rounds[-1].seconds)
    found.append(Remedy("Post-copy", "set allowPostCopy", f"for {exposed} a network fault loses the VM"))
    stopped = time_in_words(guest.memory / guest.link)
    found.append(Remedy("A long pause", "set allowWorkloadDisruption", f"the guest is stopped for up to {stopped}"))
    return found
