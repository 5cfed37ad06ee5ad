"""Which parts count as absent, and the links that are hidden for them."""

from types import SimpleNamespace

import pytest
from django.urls import resolve

from controllers.capacity.informers import CapacityInformers
from controllers.kube.objects import KubeObject, ObjectMeta
from dashboard.navigation.admin_sections import admin_sections
from dashboard.navigation.links import bar
from dashboard.navigation.parts import absent_parts
from dashboard.pages import Part
from tests.telemetry.support import cached


@pytest.mark.django_db
def test_a_part_is_absent_only_while_the_cluster_is_known_to_lack_it():
    cluster = cached([])
    manager = SimpleNamespace(cluster=cluster, capacity=CapacityInformers(None, cluster))
    assert absent_parts(manager) == [Part.ARTIFACTS]
    vms = cluster.kubevirt.vms
    for informer in (vms, *manager.capacity.informers):
        informer.synced, informer._overdue = True, lambda _now: False
    vms.absent = True
    assert set(absent_parts(manager)) == set(Part)
    manager.capacity.pools.store.put(KubeObject(ObjectMeta("burst")))
    manager.capacity.sites.error = "forbidden"
    vms.absent = False
    assert absent_parts(manager) == [Part.ARTIFACTS]


@pytest.mark.parametrize(("path", "hidden"), [("/", {"Migrations", "Capacity"}), ("/capacity/", {"Migrations"})])
def test_the_bar_is_short_and_hides_what_is_absent_except_the_open_page(path, hidden):
    made = bar(SimpleNamespace(resolver_match=resolve(path)), {"kubevirt", "capacity"})
    assert {link.label for group in made.more for link in group.links if link.hidden} == hidden
    assert ([link.label for link in made.tabs][:3], made.in_more) == (["Fleet", "Jobs", "Queue"], path != "/")
    assert len(made.tabs) <= 6


def test_the_admins_groups_have_only_the_users_lists_and_leave_none_out():
    models = [{"object_name": name, "name": f"{name}s", "admin_url": f"/{name}/"} for name in ("New", "Site", "Node")]
    groups = admin_sections([{"models": models}], "/Node/add/", {"sites"})
    assert [(group.label, group.current, [(link.label, link.hidden) for link in group.links]) for group in groups] == [
        ("Machines", True, [("Nodes", False)]),
        ("Outside", False, [("Sites", True)]),
        ("Other", False, [("News", False)]),
    ]
