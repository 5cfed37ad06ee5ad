"""Naming the culprit from snapshots, on records that PyTorch 2.13's gloo gave, and on others of their shape."""

import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controllers.api.gpujob import GpuJob
from controllers.api.workload import Attempt, HangCulprit
from controllers.jobs.crashes import Crash
from controllers.jobs.hangs import HangDetector
from controllers.jobs.status import AttemptEnd, EndReason
from controllers.sdk import gpucloud_torch
from controllers.training import stacks, stalls
from controllers.training.reports import ProgressReport, ReportStore
from controllers.training.snapshots import Snapshot

# Ranks 0 and 1 have queued four all-reduces, and rank 2 has called a barrier in place of the first.
DUMPS = Path(__file__).parents[1] / "fixtures/torch/gloo-2.13.jsonl"
RECORDED = [json.loads(line)["entries"] for line in DUMPS.read_text().splitlines()]
WORLD = {"0": range(4)}
GRID = {"0": range(8), "1": range(4), "2": range(4, 8), **{str(3 + n): (n, n + 4) for n in range(4)}}
NOW = 200


def entries(calls, backend="gloo"):
    """A rank's record of calls such as `0 all_reduce 20`: the group, the operation and its size. `!` is pending."""
    made, counts = [], {}
    for call in calls:
        group, operation, *size = call.rstrip("!").split()
        counts[group] = counts.get(group, 0) + 1
        own = {"record_id": len(made), "pg_id": int(group), "process_group": [group, "undefined"]}
        own |= {"collective_seq_id": counts[group], "profiling_name": f"{backend}:{operation}"}
        made.append({**RECORDED[0][-1], **own, "input_sizes": [[int(n)] for n in size], "retired": call[-1] != "!"})
    return made


def snapshot(recorded, members, line=1, **rest):
    pending = gpucloud_torch._pending_records(recorded, set(), 0)
    threads = [{"name": "MainThread", "frames": [{"file": "train.py", "line": line, "function": "f", "own": True}]}]
    found = {"groups": gpucloud_torch._groups_of(recorded, members, pending), "threads": threads, **rest}
    return msgspec.convert(found, Snapshot)


def gang(*calls, groups=WORLD, **by_rank):
    """Each rank's snapshot, from its calls. `r2={"blocked": True}` adds to that of rank 2."""
    members = [{name: (own[0], len(own)) for name, own in groups.items() if n in own} for n in range(len(calls))]
    return {
        n: snapshot(entries(own), members[n], **by_rank.get(f"r{n}", {}))
        for n, own in enumerate(calls)
        if own is not None
    }


def hearing(snapshots, ranks=None, per_worker=1, last_heard=None, done=()):
    """Progress stopped at 100. A rank that has no snapshot is heard until `last_heard`, if ever."""
    store, ranks = ReportStore(), ranks or len(snapshots)
    for now in range(0, NOW + 1, 2):
        reports = [
            ProgressReport(
                *(rank, ranks, rank // per_worker, max(0, now - 100), min(now, 100)),
                step_seconds=1,
                automatic=True,
                done=rank in done,
                snapshot=(own := snapshots.get(rank) if now > 102 else None),
                waiting=bool(own and own.waiting),
            )
            for rank in range(ranks)
            if now <= (last_heard or {}).get(rank, NOW if rank in snapshots else -1)
        ]
        store.take("job", "uid", 1, reports, now)
    return store.of("job", "uid", 1)


def cause(snapshots, ranks=None, per_worker=1, **rest):
    run = hearing(snapshots, ranks, per_worker, **rest)
    return stalls.stall(run, run.ranks // per_worker, NOW, 30).finding


AHEAD, BEHIND = ["0 all_reduce 20", "0 all_reduce 20!"], ["0 all_reduce 20"]


def test_the_rank_that_called_a_barrier_instead_is_named_from_real_records():
    groups = [{"0": (0, 3), "1": (0, 2)}, {"0": (0, 3), "1": (0, 2), "2": (1, 2)}, {"0": (0, 3), "2": (1, 2)}]
    found = cause({rank: snapshot(RECORDED[rank], groups[rank]) for rank in range(3)})
    assert (found.rank, found.diverged, found.doubtful) == (2, True, True)
    assert found.basis == (
        "it called barrier as collective 14 of the default process group, where 2 ranks called all_reduce of Float[3]"
    )


def test_the_rank_that_has_not_joined_is_named_with_its_worker():
    found = cause(gang(AHEAD, AHEAD, AHEAD, BEHIND), per_worker=2)
    assert (found.worker, found.rank, found.doubtful) == (1, 3, False)
    assert found.basis == (
        "3 ranks wait in all_reduce of Float[20], collective 2 of the default process group, which it has not joined"
    )


def test_a_rank_that_waits_in_another_group_is_passed_over_for_the_one_that_it_waits_for():
    world, pair = ["0 barrier!"], ["1 all_reduce 8!"]
    assert cause(gang(world, world, pair, [], groups={**WORLD, "1": (2, 3)})).rank == 3


def test_a_chain_is_followed_through_a_receive_if_only_one_rank_does_not_wait():
    groups, receiving = {"0": range(4), "1": (0, 1)}, {"blocked": True}
    assert cause(gang(["1 barrier!"], [], [], [], groups=groups, r1=receiving, r3=receiving)).rank == 2
    assert cause(gang(["1 barrier!"], [], [], [], groups=groups, r1=receiving)).worker is None


def test_of_a_deadlock_between_groups_the_lone_rank_is_named_and_one_against_one_is_not():
    world, other = ["0 barrier!"], ["1 all_reduce 8!"]
    assert cause(gang(other, world, other, other, groups={**WORLD, "1": range(4)})).rank == 1
    assert cause(gang(world, world, world, other, groups={**WORLD, "1": (2, 3)})).worker is None


@pytest.mark.parametrize(
    "snapshots",
    [
        pytest.param(gang(AHEAD, AHEAD, AHEAD, AHEAD), id="all have joined"),
        pytest.param(gang(AHEAD, BEHIND, AHEAD, BEHIND), id="two are missing"),
        pytest.param(gang(AHEAD, BEHIND, BEHIND, BEHIND), id="one has called one more"),
        pytest.param(gang(["0 barrier!"], ["0 broadcast 1!"], groups={"0": (0, 1)}), id="one against one"),
        pytest.param(gang(AHEAD, AHEAD, AHEAD, BEHIND, r3={"blocked": True}), id="the missing one is receiving"),
        pytest.param(gang(AHEAD, AHEAD, AHEAD, BEHIND, r3={"groups": None}), id="it has no recorder"),
        pytest.param(gang(*([f"0 all_to_all {n // 3}!"] for n in range(4))), id="sizes that may differ"),
        pytest.param(gang(BEHIND, BEHIND, BEHIND, BEHIND), id="nobody waits"),
    ],
)
def test_nobody_is_named_without_proof(snapshots):
    assert cause(snapshots).worker is None


def test_a_worker_whose_ranks_are_all_missing_is_named_without_a_rank():
    found = cause(gang(AHEAD, AHEAD, BEHIND, BEHIND), per_worker=2)
    assert (found.worker, found.rank, found.ranks) == (1, None, (2, 3))


def test_silence_is_evidence_only_if_it_began_with_the_hang():
    three = gang(AHEAD, None, AHEAD, AHEAD)
    assert cause(three, 4, last_heard={1: 98}).rank == 1
    assert cause(three, 4, last_heard={1: 40}).worker is None
    assert cause(three, 4).worker is None
    finished = cause(three, 4, last_heard={1: 40}, done={1})
    assert (finished.rank, finished.doubtful) == (1, True)


def test_a_waiting_rank_that_its_timeout_has_ended_is_no_suspect():
    assert cause(gang(AHEAD, AHEAD, BEHIND, AHEAD), last_heard={0: 150, 3: 150}).rank == 2


def test_a_rank_that_never_came_to_the_first_meeting_or_that_all_wait_to_hear_from_is_named():
    blocked = {f"r{n}": {"blocked": True} for n in (0, 1, 3)}
    assert cause(gang([], [], None, [], **blocked), 4).rank == 2
    assert cause(gang(BEHIND, BEHIND, BEHIND, BEHIND, **blocked)).rank == 2
    assert cause(gang(BEHIND, BEHIND, None, BEHIND, **blocked), 4).worker is None


def test_the_rank_that_gloo_aborts_is_named_only_if_it_is_the_odd_one():
    small, large = ["0 barrier", "0 all_reduce 2"], ["0 barrier", "0 all_reduce 900"]

    def named(*calls):
        run = hearing(gang(*calls, **{f"r{n}": {"failed": True} for n in range(4)}), 4)
        found = stalls.mismatch_behind_crash(run, 4)
        return found and found.rank

    assert named(small, None, large, small) == 2
    assert named(large, None, large, large) == 1
    assert named(small, None, large, None) is None
    assert named(small, None, None, small) is None


def ended_by(crash, snapshots, per_worker=1, failed=(0,), **rest):
    """How the hang detector ends a job in which those workers have failed."""
    run = hearing(snapshots, 4, per_worker, **rest)
    status = {"epoch": 1, "nodes": list("abcd")[: 4 // per_worker]}
    job = msgspec.convert({"metadata": {"name": "job"}, "spec": {"workers": 4 // per_worker}, "status": status}, GpuJob)
    return HangDetector(None, None, None)._behind_crash(job, crash, failed, run, NOW)


def crash(culprit=None, mismatch=False):
    return Crash(AttemptEnd(EndReason.WORKER_FAILED, "it failed", culprit=culprit), False, mismatch, {})


def test_a_gang_whose_waiters_timed_out_hung_even_if_torchrun_then_ended_the_culprit_too():
    ending = ended_by(crash(), gang(AHEAD, BEHIND, AHEAD, AHEAD), per_worker=2)
    assert (ending.reason, ending.culprit.rank, ending.stacks[0].ranks) == (EndReason.HUNG, 1, "1")


def test_a_slow_rank_is_not_named_for_another_workers_crash():
    assert ended_by(crash(HangCulprit(0, "a")), gang(AHEAD, BEHIND, AHEAD, AHEAD)) is None


def test_a_timeout_with_no_culprit_keeps_its_stacks():
    ending = ended_by(crash(), gang(AHEAD, AHEAD, AHEAD, AHEAD))
    assert (ending.reason, ending.culprit, ending.stacks[0].ranks) == (EndReason.WORKER_FAILED, None, "0-3")


def test_a_crash_on_a_mismatch_stays_a_crash_and_gains_its_culprit():
    small, large = ["0 all_reduce 2"], ["0 all_reduce 900"]
    ending = ended_by(crash(mismatch=True), gang(None, small, small, large))
    assert (ending.reason, ending.culprit.node) == (EndReason.WORKER_FAILED, "d")


def simulated(programs):
    """Each rank's calls once none can go on. A collective ends when all its members wait in the same one."""
    done = [0] * len(programs)

    def current(rank):
        return programs[rank][done[rank]] if done[rank] < len(programs[rank]) else None

    def ready(call):
        return call and all(current(member) == call for member in GRID[call.split()[0]])

    while call := next(filter(ready, map(current, range(len(programs)))), None):
        for member in GRID[call.split()[0]]:
            done[member] += 1
    return [[*own[: done[n]], *([f"{current(n)}!"] if current(n) else [])] for n, own in enumerate(programs)]


CALLS = st.sampled_from(["barrier", "all_reduce 1", "all_reduce 20", "broadcast 20"])
DIMENSIONS = st.sampled_from([lambda _: 0, lambda rank: 1 + rank // 4, lambda rank: 3 + rank % 4])


@given(st.lists(st.tuples(DIMENSIONS, CALLS), min_size=1, max_size=8), st.integers(0, 7), st.data())
def test_in_any_program_a_rank_that_stops_is_named_and_no_other_is_named_for_one_that_strays(step, bad, data):
    programs = [[*(f"{group(rank)} {call}" for group, call in step), "0 gather 1"] for rank in range(8)]
    own, at = programs[bad], data.draw(st.integers(0, len(step) - 1))

    def named(program):
        return cause(gang(*simulated([*programs[:bad], program, *programs[bad + 1 :]]), groups=GRID)).rank

    assert named(own[:at]) == bad
    assert named([*own[:at], *own[at + 1 :]]) in (bad, None)
    assert named([*own[:at], own[at], *own[at:]]) in (bad, None)


def test_nccls_states_its_coalesced_calls_and_a_call_that_timed_out():
    ended, first, last, timed_out = entries(["0 all_reduce 1!", "0 broadcast 1!", "0 coalesced", "0 barrier"], "nccl")
    ended["state"], last["collective_seq_id"] = "completed", first["collective_seq_id"]
    recorded, late = [ended, first, last, timed_out], timed_out["time_created_ns"] + 1800 * 10**9
    assert gpucloud_torch._pending_records(recorded, {("nccl", 3)}, late) == {("nccl", 3)}
    assert gpucloud_torch._pending_records(recorded, {("nccl", 3)}, late - 10**9) == set()
    assert gpucloud_torch._pending_records(recorded, set(), late) == set()


def test_an_unmodified_scripts_pause_is_a_stall_sooner_if_a_rank_waits():
    assert stalls.default_timeout(hearing(gang(AHEAD, AHEAD, AHEAD, BEHIND))) == stalls.BLOCKED_SECONDS
    assert stalls.default_timeout(hearing(gang(BEHIND, BEHIND, BEHIND, BEHIND))) == stalls.PAUSED_SECONDS


def test_ranks_are_grouped_by_stack_with_the_culprit_first_and_only_for_readers_of_logs():
    run = hearing(gang(AHEAD, AHEAD, BEHIND, AHEAD, r2={"line": 7}))
    groups = stalls.stacks_of(run, stalls.stall(run, 4, NOW, 30).finding)
    assert [(each.ranks, each.culprit, each.state, each.threads[0].frames[0].line) for each in groups] == [
        ("2", True, "in no collective", 7),
        ("0-1, 3", False, "waiting in all_reduce of Float[20]", 1),
    ]
    assert Attempt(stacks=groups).public.stacks == ()


def test_the_largest_record_fits_a_report_and_the_largest_reports_fit_a_status():
    members = {str(n): (0, 500) for n in range(100)}
    recorded = entries([f"{n} all_reduce 9" + "!" * (k > 30) for n in range(100) for k in range(80)])
    frame = gpucloud_torch._frame("/\udc80\x01é" * 500, 1, "é" * 500)

    def largest(line):
        threads = [{"name": "t", "frames": [{**frame, "line": line}] * 20} for _ in range(8)]
        groups = gpucloud_torch._groups_of(recorded, members, gpucloud_torch._pending_records(recorded[-80:], set(), 0))
        return msgspec.json.decode(
            json.dumps(gpucloud_torch._fitted({"groups": groups, "threads": threads})), type=Snapshot
        )

    some = [largest(line) for line in range(7)]
    assert {32, 80} <= {call.number for call in some[0].pending}
    groups = stacks.group_by_stack({rank: some[rank % 7] for rank in range(500)}, 500, [3])
    assert len(msgspec.json.encode(groups)) <= stacks.MOST_BYTES
    assert (sum(each.count for each in groups), len(groups)) == (500, stacks.MOST_GROUPS)
    assert groups[0].threads[0].frames[0].line == 3


@pytest.mark.parametrize(
    "bad",
    [
        {"groups": [{"name": "a secret", "first": 0, "size": 1}]},
        {"threads": [{"name": "\x00"}]},
        {"threads": [{"name": "t", "frames": [{"file": "f" * 160, "line": 1, "function": "f" * 160}] * 20}] * 8},
    ],
)
def test_a_snapshot_that_is_too_large_or_has_text_for_a_word_is_refused(bad):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(bad, Snapshot)
