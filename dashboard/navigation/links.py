"""The links of the bar, from the pages that the features declare."""

from collections.abc import Collection
from dataclasses import dataclass, field

from django.http import HttpRequest
from django.urls import reverse

from dashboard.pages import Group, Part, all_pages


@dataclass(frozen=True)
class Link:
    label: str
    url: str
    hint: str = ""
    current: bool = False
    needs: Part | None = None  # the page's script hides and shows the link as this comes and goes
    hidden: bool = False


@dataclass(frozen=True)
class LinkGroup:
    label: str
    links: list[Link] = field(default_factory=list)

    @property
    def current(self) -> bool:
        return any(link.current for link in self.links)


@dataclass(frozen=True)
class Bar:
    tabs: list[Link]
    more: list[LinkGroup]

    @property
    def in_more(self) -> bool:
        return any(group.current for group in self.more)


def link(label: str, url: str, hint: str, current: bool, needs: Part | None, absent: Collection[str]) -> Link:
    """The link to the page that is open is never hidden."""
    needs = None if current else needs
    return Link(label, url, hint, current, needs, hidden=needs in absent)


def bar(request: HttpRequest, absent: Collection[str]) -> Bar:
    pages, match = all_pages(), request.resolver_match
    shown = pages.get(match.view_name) if match else None
    current = (shown.under or shown.name) if shown else ""
    tabs: list[Link] = []
    more = {group: LinkGroup(group.value) for group in Group}
    for name, page in pages.items():
        if page.tab:
            made = link(page.tab, reverse(name), page.hint, name == current, page.needs, absent)
            (more[page.group].links if page.group else tabs).append(made)
    in_admin = bool(match and match.namespace == "admin")
    more[Group.CONSOLE].links.append(Link("Admin", reverse("admin:index"), "Queues, teams, users and set-up", in_admin))
    return Bar(tabs, list(more.values()))
