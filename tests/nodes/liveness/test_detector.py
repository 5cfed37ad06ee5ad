from hypothesis import given
from hypothesis import strategies as st

from controllers.config import Config
from controllers.nodes.liveness.detector import LEASES_UNWATCHED, FailureDetector, LeaseSource, ObservedNode, WatchSpan

KUBELET, AGENT = LeaseSource.KUBELET, LeaseSource.AGENT


class Fleet:
    """Hosts with Leases of 10 s, played a second at a time. Verdicts are recorded on them as a leader would."""

    def __init__(self, hosts, agents="", **settings):
        self.detector = FailureDetector(Config(**settings))
        self.hosts = {
            host.name: host
            for host in (each if isinstance(each, ObservedNode) else ObservedNode(each) for each in hosts)
        }
        self.now, self.writes = 0, []
        self._since = dict.fromkeys(LeaseSource, 0)
        self._beat(self.hosts, agents)

    def _beat(self, kubelets, agents):
        for source, names in ((KUBELET, kubelets), (AGENT, agents)):
            for name in names:
                self.detector.observe(source, name, str(self.now), 10, self.now, self._since[source])

    def run(self, seconds, kubelets="", agents="", blind=()):
        """The states after this many seconds in which only the hosts named beat."""
        for _ in range(seconds):
            self.now += 1
            self._since.update(dict.fromkeys(blind, self.now + 1))
            self._beat(kubelets, agents)
            spans = {
                source: None if source in blind else WatchSpan(self._since[source], self.now) for source in LeaseSource
            }
            for change in self.detector.sweep(self.hosts.values(), spans, self.now):
                host, state = self.hosts[change.host], change.verdict.state
                if state not in ("Unknown", host.recorded or "Up"):
                    self.hosts[host.name] = host._replace(recorded="" if state == "Up" else state)
                    self.writes.append((self.now, host.name, state))
        return [self.detector.verdicts[name].state for name in self.hosts]


def test_a_minute_of_ten_thousand_hosts_is_599956_beats_and_four_writes():
    names = [str(number) for number in range(10_000)]
    fleet, beats = Fleet(names, suspect_after=3, dead_after=10), len(names)
    for second in range(1, 60):
        silent = {"42": second >= 20, "7": 30 <= second <= 33}
        beating = [name for name in names if not silent.get(name)]
        beats += len(beating)
        fleet.run(1, beating)
    assert beats == 599_956
    assert fleet.writes == [(22, "42", "Suspect"), (29, "42", "Dead"), (32, "7", "Suspect"), (34, "7", "Up")]


def test_a_silent_host_is_suspect_at_half_its_lease_dead_at_its_end_and_up_at_its_next_beat():
    fleet = Fleet("a")
    fleet.run(1, "a")
    fleet.run(20)
    fleet.run(1, "a")
    assert fleet.writes == [(6, "a", "Suspect"), (11, "a", "Dead"), (22, "a", "Up")]


def test_only_a_change_of_the_renew_time_is_a_beat_even_one_into_the_past():
    fleet = Fleet("ab")
    for second in range(1, 12):
        fleet.detector.observe(KUBELET, "a", str(-second), 10, second)
        fleet.detector.observe(KUBELET, "b", "0", 10, second)
        states = fleet.run(1)
    assert states == ["Up", "Dead"]


def test_a_host_that_we_never_hear_goes_straight_from_suspect_to_dead():
    fleet = Fleet("a")
    assert [fleet.run(1)[0] for _ in range(10)] == ["Up"] * 4 + ["Suspect"] * 5 + ["Dead"]


def test_after_our_restart_a_host_that_was_down_is_not_taken_for_better_until_heard():
    fleet = Fleet(
        [ObservedNode("a", recorded="Dead"), ObservedNode("b", recorded="Dead"), ObservedNode("c", ready="Unknown")]
    )
    assert fleet.run(4) == ["Unknown"] * 3
    assert fleet.run(5, "b") == ["Unknown", "Up", "Suspect"]
    assert fleet.run(1, "b") == ["Dead", "Up", "Dead"]
    assert [name for _, name, _ in fleet.writes if name == "a"] == []


def test_after_our_restart_a_dead_host_stays_recorded_so_while_its_two_leases_lapse_in_turn():
    fleet = Fleet([ObservedNode("a", recorded="Dead")])
    fleet.detector.observe(AGENT, "a", "0", 4, 0)
    assert fleet.run(10) == ["Dead"]
    assert fleet.writes == []


def test_after_our_restart_a_host_whose_agent_was_silent_is_not_up_for_a_moment():
    fleet = Fleet([ObservedNode("a", recorded="Suspect")], agents="a")
    assert fleet.run(20, "a") == ["Suspect"]
    assert fleet.writes == []


def test_after_our_restart_a_dead_host_whose_kubelet_is_heard_waits_only_for_its_agent():
    fleet = Fleet([ObservedNode("a", recorded="Dead")], agents="a")
    fleet.run(1, "a")
    assert fleet.detector.verdicts["a"] == ("Suspect", "its agent is silent")
    assert fleet.run(1, "a", agents="a") == ["Up"]


def test_a_watch_that_stalls_past_the_timeout_gives_unknown_and_then_a_full_timeout():
    fleet = Fleet("ab")
    fleet.run(1, "ab")
    assert fleet.run(60, blind=[KUBELET]) == ["Unknown", "Unknown"]
    assert fleet.run(5, "a") == ["Up", "Up"]
    assert fleet.writes == []
    assert fleet.run(5, "a") == ["Up", "Suspect"]
    assert fleet.run(1, "a") == ["Up", "Dead"]


def test_a_break_in_our_watch_revives_neither_the_suspect_nor_the_dead():
    fleet = Fleet("ab")
    fleet.run(1, "ab")
    fleet.run(5, "a")
    assert fleet.run(6) == ["Suspect", "Dead"]
    fleet.run(1, blind=[KUBELET])
    assert fleet.run(1) == ["Suspect", "Dead"]


def test_a_host_with_two_leases_is_dead_only_when_both_have_lapsed():
    fleet = Fleet("abcd", agents="abcd", freeze_share=1)
    assert fleet.run(30, kubelets="ab", agents="ac") == ["Up", "Suspect", "Suspect", "Dead"]


def test_while_the_agents_cannot_be_watched_nobody_dies_and_the_dead_stay_dead():
    fleet = Fleet("abcd", agents="ab", freeze_share=1)
    assert fleet.run(10, "bcd", "b") == ["Dead", "Up", "Up", "Up"]
    assert fleet.run(30, "d", blind=[AGENT]) == ["Dead", "Suspect", "Suspect", "Up"]


def test_a_host_with_only_an_agent_is_unknown_while_the_agents_cannot_be_watched():
    fleet = Fleet("a", agents="a")
    fleet.detector.forget(KUBELET, "a")
    assert fleet.run(20, agents="a") == ["Up"]
    fleet.run(1, blind=[AGENT])
    assert fleet.detector.verdicts["a"] == LEASES_UNWATCHED


def test_agents_that_all_stop_together_do_not_take_their_nodes_out_of_work():
    fleet = Fleet("abcd", agents="abcd")
    assert fleet.run(30, "abcd") == ["Up"] * 4
    assert fleet.writes == []


def test_a_host_with_no_lease_is_judged_by_its_ready_condition():
    fleet = Fleet(
        [ObservedNode("a", "True"), ObservedNode("b", "False"), ObservedNode("c", "Unknown"), ObservedNode("d", "")]
    )
    for name in "abcd":
        fleet.detector.forget(KUBELET, name)
    assert fleet.run(1) == ["Up", "Suspect", "Dead", "Unknown"]


def test_most_of_the_fleet_falling_silent_freezes_it_and_a_straggler_gets_a_full_timeout():
    fleet = Fleet("abcde")
    fleet.run(1, "abcde")
    assert fleet.run(60, "ab") == ["Up", "Up", "Unknown", "Unknown", "Unknown"]
    assert (fleet.detector.frozen, fleet.writes) == (True, [])
    assert fleet.run(10, "abcd") == ["Up", "Up", "Up", "Up", "Suspect"]
    assert not fleet.detector.frozen
    assert fleet.run(1, "abcd")[-1] == "Dead"


def test_a_break_in_our_watch_does_not_thaw_a_frozen_fleet():
    fleet = Fleet("abcde")
    fleet.run(1, "abcde")
    fleet.run(20, "ab")
    fleet.run(1, blind=[KUBELET])
    assert fleet.run(2, "ab") == ["Up", "Up", "Unknown", "Unknown", "Unknown"]
    assert fleet.detector.frozen


def test_hosts_that_die_one_by_one_never_freeze_the_fleet():
    fleet = Fleet("abcde")
    for alive in ("abcd", "abc", "ab", "a"):
        states = fleet.run(11, alive)
    assert states == ["Up", "Dead", "Dead", "Dead", "Dead"]


def test_a_node_that_has_left_the_cluster_has_no_verdict():
    fleet = Fleet("ab")
    fleet.run(10, "a")
    del fleet.hosts["b"]
    fleet.run(1, "a")
    assert list(fleet.detector.verdicts) == ["a"]


SPELLS = st.lists(st.tuples(st.integers(1, 12), st.sets(st.sampled_from("abcde")), st.booleans()), max_size=10)


@given(SPELLS)
def test_death_takes_a_whole_lease_of_silence_in_our_sight_and_only_a_beat_improves_a_host(spells):
    fleet, rank = Fleet("abcde"), {"": 0, "Suspect": 1, "Dead": 2}
    silent_for = dict.fromkeys("abcde", 0)
    for seconds, beating, blind in spells:
        heard = set() if blind else beating
        for _ in range(seconds):
            before = dict(fleet.hosts)
            fleet.run(1, heard, blind=[KUBELET] * blind)
            for name, host in fleet.hosts.items():
                silent_for[name] = 0 if blind or name in heard else silent_for[name] + 1
                if rank[host.recorded] < rank[before[name].recorded]:
                    assert name in heard
                elif host.recorded == "Dead" != before[name].recorded:
                    assert silent_for[name] >= 10


def test_nodes_that_reboot_for_a_maintenance_do_not_freeze_liveness_and_others_still_do():
    def fleet():
        return Fleet([*(ObservedNode(name, planned=True) for name in "abcde"), "x", "y", "z"])

    assert fleet().run(20, "xy") == ["Dead"] * 5 + ["Up", "Up", "Dead"]
    assert fleet().run(20) == ["Unknown"] * 8
