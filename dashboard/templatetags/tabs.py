"""The tags that give templates their navigation: `page_bar`, `admin_groups` and `absent_parts`."""

from collections.abc import Iterable, Mapping
from typing import Any

from django import template
from django.http import HttpRequest

from dashboard.navigation import links
from dashboard.navigation.admin_sections import admin_sections
from dashboard.navigation.parts import known_absent

register = template.Library()
register.simple_tag(known_absent, name="absent_parts")


@register.simple_tag
def page_bar(request: HttpRequest) -> links.Bar:
    return links.bar(request, known_absent())


@register.simple_tag
def admin_groups(request: HttpRequest, apps: Iterable[Mapping[str, Any]]) -> list[links.LinkGroup]:
    return admin_sections(apps, request.path, known_absent())
