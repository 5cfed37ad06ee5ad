"""How a page is declared. A page is an empty frame that its script fills from the feeds."""

from collections.abc import Callable
from enum import StrEnum
from functools import cache

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import URLPattern
from django.urls.resolvers import RoutePattern
from django.views.decorators.http import require_safe

from dashboard.features import feature_modules


class Group(StrEnum):
    """The headings of the bar's More menu, in their order."""

    WORK = "Work"
    MACHINES = "Machines"
    CONSOLE = "Console"


class Part(StrEnum):
    """Something that a cluster may not have. Links to a page about it are hidden while it is known to be absent."""

    KUBEVIRT = "kubevirt"
    CAPACITY = "capacity"  # providers, pools or machines
    SITES = "sites"  # other sites, or quotas that are shared with them
    ARTIFACTS = "artifacts"


def render_page(request: HttpRequest, template: str) -> HttpResponse:
    return render(request, template)


class Page(URLPattern):
    """An entry of a feature's `urlpatterns` that renders a template for every user who is logged in.

    It either has a link in the bar, whose label is `tab`, or is `under` the link of the page of that name. With a
    `group`, the link is in the More menu, above its `hint`. It is hidden while the cluster lacks the part that the page
    `needs`. A route with parameters needs a `view`, which is called with the request, the parameters and
    `template`.
    """

    name: str

    def __init__(
        self,
        route: str,
        name: str,
        template: str,
        *,
        tab: str = "",
        under: str = "",
        group: Group | None = None,
        hint: str = "",
        needs: Part | None = None,
        view: Callable[..., HttpResponse] = render_page,
    ) -> None:
        if bool(tab) == bool(under):
            raise ImproperlyConfigured(f"The page {name} needs either `tab` or `under`.")
        self.tab = tab
        self.under = under
        self.group = group
        self.hint = hint
        self.needs = needs
        self.template = template
        pattern = RoutePattern(route, name=name, is_endpoint=True)
        super().__init__(pattern, require_safe(view), {"template": self.template}, name)


@cache
def all_pages() -> dict[str, Page]:
    """Every page, by name, in the order of the features."""
    return collect_pages([pattern for module in feature_modules("urls") for pattern in module.urlpatterns])


def collect_pages(urlpatterns: list[object]) -> dict[str, Page]:
    pages: dict[str, Page] = {}
    for page in urlpatterns:
        if isinstance(page, Page) and pages.setdefault(page.name, page) is not page:
            raise ImproperlyConfigured(f"There are two pages called {page.name}.")
    for page in pages.values():
        if page.under and not (page.under in pages and pages[page.under].tab):
            raise ImproperlyConfigured(f"The page {page.name} is under {page.under}, which is no page with a tab.")
    return pages
