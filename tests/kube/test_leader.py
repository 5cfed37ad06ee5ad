"""Electors on a real Lease, stepped by hand on a fake clock."""

import pytest

from controllers.kube.client import Client
from controllers.kube.errors import NotLeader
from controllers.kube.leader_election import LeaderElector
from controllers.kube.resources import CONFIG_MAPS, LEASES
from tests.kube.support import FakeClock, config_map

SECONDS = 90


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def candidate(kube, namespace, clock):
    def make(identity, client=kube, **options):
        elector = LeaderElector(
            client.connection, f"{namespace}/leader", identity, seconds=SECONDS, clock=clock, **options
        )
        elector.step()
        return elector

    return make


def test_a_leader_that_renews_keeps_the_lease(kube, candidate, clock):
    first, second = candidate("first"), candidate("second")
    for clock.now in range(0, 3 * SECONDS, 50):
        first.step()
        second.step()
        assert (first.leading, second.leading, second.holder) == (True, False, "first")
    assert kube.get(LEASES, first.key).spec.lease_transitions == 0


def test_a_renewal_is_one_request_and_survives_an_edit_or_a_deletion(kube, candidate, clock, proxied):
    leader, methods = candidate("first", proxied), []
    proxied.connection.observer = lambda method, *_: methods.append(method)
    leader.step()
    assert methods == ["PUT"]
    kube.patch(LEASES, leader.key, {"metadata": {"labels": {"edited": "true"}}})
    clock.now = 50
    leader.step()
    clock.now = 100
    assert leader.leading
    kube.delete(LEASES, kube.get(LEASES, leader.key))
    leader.step()
    clock.now = 150
    assert (leader.leading, kube.get(LEASES, leader.key).spec.holder_identity) == (True, "first")


def test_a_leader_that_is_cut_off_stops_writing_before_the_next_starts(
    kube, namespace, candidate, clock, proxy, proxied
):
    first, second = candidate("first", proxied), candidate("second")
    proxy.refuse()
    leaders = {}
    for clock.now in (59, 60, 89, 90):
        first.step()
        second.step()
        leaders[clock.now] = [each.identity for each in (first, second) if each.leading]
    assert leaders == {59: ["first"], 60: [], 89: [], 90: ["second"]}
    assert "cannot reach" in first.error
    assert kube.get(LEASES, first.key).spec.lease_transitions == 1

    proxy.heal()
    with pytest.raises(NotLeader):
        config_map(Client(proxied.connection, before_write=first.check), namespace, "late")
    assert kube.find(CONFIG_MAPS, f"{namespace}/late") is None
    first.step()
    assert (first.leading, first.holder, first.error) == (False, "second", "")


def test_the_time_written_in_the_lease_is_never_compared_with_ours(kube, namespace, candidate, clock):
    spec = {"holderIdentity": "slow-clock", "leaseDurationSeconds": 200, "renewTime": "2001-01-01T00:00:00.000000Z"}
    kube.create(LEASES, {"metadata": {"namespace": namespace, "name": "leader"}, "spec": spec})
    ours, leading = candidate("ours"), []
    for clock.now in (199, 200):
        ours.step()
        leading.append(ours.leading)
    assert leading == [False, True]


def test_of_two_that_reach_for_a_lapsed_lease_at_once_only_one_gets_it(candidate, clock):
    interruptions = []

    def eligible():  # asked between an elector's read and its write
        while interruptions:
            interruptions.pop()()
        return True

    candidate("gone")
    slow, quick = candidate("slow", eligible=eligible), candidate("quick")
    clock.now = SECONDS
    interruptions.append(quick.step)
    slow.step()
    assert (slow.leading, quick.leading, slow.error) == (False, True, "")


def test_a_leader_that_stops_hands_over_at_once(candidate):
    first, second = candidate("first"), candidate("second")
    first.stop()
    second.step()
    first.step()
    assert (first.leading, second.leading) == (False, True)


def test_a_leader_that_is_no_longer_eligible_stops_acting_and_hands_over(candidate):
    reasons = ["it can see the cluster"]
    first, second = candidate("first", eligible=lambda: bool(reasons)), candidate("second")
    assert first.leading
    reasons.clear()
    assert not first.leading
    first.step()
    second.step()
    assert second.leading


def test_deleting_the_lease_lets_nobody_in_while_its_holder_may_still_act(kube, candidate, clock):
    first, second = candidate("first"), candidate("second")
    kube.delete(LEASES, kube.get(LEASES, first.key))
    second.step()
    assert (first.leading, second.leading) == (True, False)
    clock.now = SECONDS
    second.step()
    assert (first.leading, second.leading) == (False, True)
