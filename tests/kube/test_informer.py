import itertools
import secrets
import time

import pytest

from controllers.kube.client import Client
from controllers.kube.errors import NotFound
from controllers.kube.objects import KubeObject
from controllers.kube.resources import CONFIG_MAPS, CRDS, SECRETS, Resource
from controllers.kube.uncached import UncachedWatcher
from tests.kube.support import READ, changes_of, compact_etcd, config_map
from tests.support.waiting import until

OURS = {"fieldSelector": "metadata.name!=kube-root-ca.crt"}


class Widget(KubeObject):
    size: int = 0


@pytest.fixture
def maps(follow, namespace):
    """`maps(client, **options)` follows the ConfigMaps that the test makes."""
    return lambda client, **options: follow(client, CONFIG_MAPS, namespace=namespace, selectors=OURS, **options)


def names_in(informer):
    return sorted(each.name for each in informer.store.values())


def cut_off(proxy, informer):
    proxy.refuse()
    until(lambda: informer.error)


def test_an_informer_lists_in_pages_and_then_follows_each_change(kube, namespace, maps):
    made = [config_map(kube, namespace, name) for name in "abcde"]
    informer = maps(kube, page_size=2)
    assert informer.store.values() == made
    changes = changes_of(informer.store)
    added = config_map(kube, namespace, "f")
    edited = kube.patch(CONFIG_MAPS, added.key, {"data": {"x": "1"}})
    kube.delete(CONFIG_MAPS, edited)
    until(lambda: informer.events == 3)
    assert changes[5:7] == [(None, added), (added, edited)]
    assert (changes[-1][0].key, changes[-1][1]) == (added.key, None)
    assert informer.store.values() == made


def test_a_dropped_watch_resumes_where_it_was_without_a_new_list(kube, namespace, maps, proxy, proxied):
    doomed = config_map(kube, namespace, "doomed")
    informer = maps(proxied)
    cut_off(proxy, informer)
    kube.delete(CONFIG_MAPS, doomed)
    config_map(kube, namespace, "born")
    assert (informer.fresh, names_in(informer)) == (False, ["doomed"])
    assert informer.problem.startswith("cannot reach the API server")
    proxy.heal()
    until(lambda: informer.fresh and names_in(informer) == ["born"])
    assert (informer.lists, informer.events) == (1, 2)


def test_a_410_lists_again_and_reports_what_changed_in_the_gap(plane, kube, namespace, maps, proxy, proxied):
    _, doomed, reused = (config_map(kube, namespace, name) for name in ("kept", "doomed", "reused"))
    informer = maps(proxied)
    changes = changes_of(informer.store)
    changes.clear()
    cut_off(proxy, informer)
    kube.delete(CONFIG_MAPS, doomed)
    kube.delete(CONFIG_MAPS, reused)
    successor = config_map(kube, namespace, "reused")
    compact_etcd(plane)
    proxy.heal()
    until(lambda: informer.lists == 2 and informer.fresh)
    assert changes == [(doomed, None), (reused, None), (None, successor)]
    assert informer.events == 0


def test_a_quiet_tap_lists_again_after_a_compaction_and_is_not_stale_for_it(plane, kube, namespace, caplog):
    tap = UncachedWatcher(kube, CONFIG_MAPS, namespace=namespace, selectors={"labelSelector": "none"}, watch_seconds=1)
    tap.start()
    until(lambda: tap.fresh)
    numbers = itertools.count()

    def listed_again():
        config_map(kube, namespace, f"other-{next(numbers)}")
        compact_etcd(plane)
        return tap.lists > 1

    until(listed_again)
    tap.stop()
    assert "fell too far behind" not in caplog.text


def test_a_hung_connection_makes_the_data_stale_and_times_out(kube, namespace, maps, proxy, proxied):
    config_map(kube, namespace, "early")
    informer = maps(proxied, watch_seconds=1)
    proxy.hang()
    config_map(kube, namespace, "late")
    until(lambda: "does not answer" in informer.error)
    assert (informer.fresh, names_in(informer)) == (False, ["early"])
    fresh_on_arrival = {}
    informer.store.listen(lambda _, new: fresh_on_arrival.update({new.name: informer.fresh}))
    healed_at = time.monotonic()
    proxy.heal()
    until(lambda: informer.fresh)
    until(lambda: "late" in fresh_on_arrival)
    assert informer.unbroken_since > healed_at
    assert fresh_on_arrival["late"] is False, "it passed for fresh before it had caught up"


def test_a_quiet_watch_proves_itself_again_and_again_without_a_new_list(kube, maps):
    informer = maps(kube, watch_seconds=1)
    first = informer.heard_at
    until(lambda: informer.heard_at > first + 1.5 and informer.fresh)
    assert informer.lists == 1


def test_a_server_that_refuses_every_connection_is_asked_ever_more_rarely(maps, proxy, proxied):
    asked, read = [], proxied.read
    proxied.read = lambda *arguments: asked.append(time.monotonic()) or read(*arguments)
    proxy.refuse()
    informer = maps(proxied)
    until(lambda: len(asked) >= 4)
    assert asked[3] - asked[2] >= 0.4
    assert not informer.synced


def test_a_refused_list_never_looks_like_an_empty_cluster(kube, namespace, maps, user):
    config_map(kube, namespace, "hidden")
    informer = maps(user.client)
    assert (informer.synced, informer.fresh) == (False, False)
    assert "forbidden" in informer.problem
    user.may({"configmaps": READ})
    until(lambda: informer.fresh)
    assert names_in(informer) == ["hidden"]


def test_our_own_write_is_cached_at_once_and_older_news_does_not_undo_it(kube, namespace, maps, proxy, proxied):
    key = config_map(kube, namespace, "a", step="0").key
    informer = maps(proxied)
    changes = changes_of(informer.store)
    cut_off(proxy, informer)
    written = [kube.patch(CONFIG_MAPS, key, {"data": {"step": step}}) for step in "123"]
    informer.assume(written[1])
    informer.assume(written[0])
    assert informer.store.get(key) == written[1]
    proxy.heal()
    until(lambda: informer.events == 3)
    assert [new.data["step"] for _, new in changes] == ["0", "2", "3"]


def test_only_a_write_that_the_watch_has_delivered_shows_other_objects_to_be_current(
    kube, namespace, maps, proxy, proxied
):
    quiet, edited, ours = (config_map(kube, namespace, name) for name in ("quiet", "edited", "ours"))
    informer = maps(proxied)
    cut_off(proxy, informer)
    kube.patch(CONFIG_MAPS, edited.key, {"data": {"by": "another"}})
    informer.assume(kube.patch(CONFIG_MAPS, ours.key, {}))
    assert not any(informer.was_current(each, 600) for each in (quiet, edited, ours))

    informer.assume(written := kube.patch(CONFIG_MAPS, ours.key, {"data": {"by": "us"}}), changed=True)
    versions = (quiet, edited, ours, written)
    assert [informer.was_current(each, 600) for each in versions] == [False, False, False, True]
    proxy.heal()
    until(lambda: informer.events == 2)
    assert [informer.was_current(each, 600) for each in versions] == [True, False, False, True]
    assert not any(informer.was_current(each, 0) for each in versions)


def test_a_late_answer_to_our_write_does_not_bring_a_deleted_object_back(kube, namespace, maps):
    informer = maps(kube)
    written = config_map(kube, namespace, "brief")
    kube.delete(CONFIG_MAPS, written)
    until(lambda: informer.events == 2)
    informer.assume(written)
    assert names_in(informer) == []


def test_an_informer_that_is_ahead_of_the_server_lists_again(kube, namespace, follow):
    informer = follow(kube, SECRETS, namespace=namespace, watch_seconds=600)
    with informer.store.paused():
        informer.version = str(10**12)  # as after a restore of etcd
        informer.probe()
    until(lambda: informer.lists == 2 and informer.fresh)
    assert int(informer.version) < 10**12


@pytest.fixture
def widgets(kube):
    """A kind that the server does not have yet, and the function that installs it with no schema."""
    group = f"{secrets.token_hex(4)}.example.com"
    resource = Resource(f"{group}/v1", "widgets", "Widget", Widget)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    yield resource, lambda: kube.create(CRDS, {"metadata": {"name": f"widgets.{group}"}, "spec": spec})
    if definition := kube.find(CRDS, f"widgets.{group}"):
        kube.delete(CRDS, definition)


def test_an_optional_kind_is_empty_until_installed_and_odd_objects_do_not_stop_it(kube, follow, widgets):
    resource, install = widgets
    informer = follow(kube, resource, optional=True)
    assert (informer.fresh, informer.absent) == (True, True)
    install()
    until(lambda: informer.fresh and not informer.absent)

    def write(method, path, body):
        kube.write(method, path, {"apiVersion": resource.api_version, "kind": "Widget", **body})

    write("POST", resource.path(), {"metadata": {"name": "odd"}, "size": "large"})
    plain = kube.create(resource, {"metadata": {"name": "plain"}, "size": 1})
    until(lambda: names_in(informer) == ["plain"])
    assert list(informer.unreadable) == ["odd"]

    write("PUT", resource.path("plain"), {"metadata": plain.metadata, "size": []})
    kube.patch(resource, "odd", {"size": 2})
    until(lambda: list(informer.unreadable) == ["plain"])
    until(lambda: {each.name: each.size for each in informer.store.values()} == {"plain": 1, "odd": 2})


def test_a_missing_kind_that_is_not_optional_is_an_error(kube, follow, widgets):
    informer = follow(kube, widgets[0])
    assert (informer.fresh, informer.synced, informer.absent) == (False, False, False)


def test_a_gateway_that_answers_404_to_everything_does_not_empty_an_optional_kind(kube, namespace, maps):
    def lost(*_):
        raise NotFound(404, {"message": "default backend"})

    config_map(kube, namespace, "kept")
    client = Client(kube.connection)
    informer = maps(client, optional=True, watch_seconds=1)
    client.read = client.stream = lost
    until(lambda: informer.error or informer.absent)
    assert (informer.problem, names_in(informer)) == ("default backend", ["kept"])


def test_an_unreadable_successor_does_not_keep_its_predecessor_cached(plane, kube, namespace, follow, proxy, proxied):
    class Strict(KubeObject):
        data: dict[str, int] = {}

    first = config_map(kube, namespace, "reused")
    informer = follow(proxied, Resource("v1", "configmaps", "ConfigMap", Strict), namespace=namespace, selectors=OURS)
    assert names_in(informer) == ["reused"]
    cut_off(proxy, informer)
    kube.delete(CONFIG_MAPS, first)
    config_map(kube, namespace, "reused", size="large")
    compact_etcd(plane)
    proxy.heal()
    until(lambda: informer.lists == 2)
    assert (names_in(informer), list(informer.unreadable)) == ([], [first.key])
