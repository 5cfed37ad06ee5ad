from types import SimpleNamespace

import pytest

from controllers.util.cpu_budget import CpuBudget


def budget_with_clocks(share, min_rest=0.0):
    clocks = SimpleNamespace(wall=100.0, cpu=7.0)
    return CpuBudget(share, min_rest, lambda: clocks.wall, lambda: clocks.cpu), clocks


def test_the_rest_is_the_cpu_time_over_the_share_and_waiting_is_free():
    budget, clocks = budget_with_clocks(0.05)
    assert budget.rest == 0
    with budget.spending():
        clocks.cpu += 0.1
        clocks.wall += 30
    assert budget.rest == pytest.approx(2)
    clocks.wall += 1.5
    assert budget.rest == pytest.approx(0.5)
    clocks.wall += 1
    assert budget.rest == 0


def test_cheap_work_rests_for_the_minimum():
    budget, _ = budget_with_clocks(0.05, min_rest=0.25)
    with budget.spending():
        pass
    assert budget.rest == 0.25


def test_work_that_fails_rests_too():
    budget, clocks = budget_with_clocks(0.5)

    def fail():
        clocks.cpu += 1
        raise ValueError("no")

    with pytest.raises(ValueError, match="no"), budget.spending():
        fail()
    assert budget.rest == 2
