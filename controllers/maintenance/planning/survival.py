"""How likely a job is to be running still at a later time, by the Kaplan-Meier estimate of its queue's run times."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable


class Survival:
    """Finished jobs alone would promise too much, since the longest runs are the ones that have not finished."""

    def __init__(self, run_times: Iterable[float], ages_of_running: Iterable[float]) -> None:
        self._ends = sorted(run_times)
        ages = sorted(ages_of_running)
        self._left = [1.0]  # the share that is left after each end
        for number, end in enumerate(self._ends):
            # One more job is taken never to end, so that a short history promises little.
            at_risk = len(self._ends) - number + len(ages) - bisect_left(ages, end) + 1
            self._left.append(self._left[-1] * (1 - 1 / at_risk))

    def chance(self, age: float, later_age: float) -> float:
        """The chance that a job which has run for `age` seconds reaches `later_age`."""
        return self._left[bisect_right(self._ends, later_age)] / self._left[bisect_right(self._ends, age)]
