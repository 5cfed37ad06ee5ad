"""Follows a job to its end. Its logs go to one stream, attempt after attempt, and each change of state to stderr."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TextIO

import msgspec

from controllers.actions.job_reports import UNSEEN
from controllers.actions.job_states import JobState
from controllers.actions.outcome import Refused
from controllers.api.workload import Attempt
from controllers.cli import why
from controllers.cli.job_history import state_line
from controllers.cli.logs import write_log
from controllers.cli.output import say, warn
from controllers.client.errors import is_transient
from controllers.client.jobs import POLL_SECONDS, Jobs
from controllers.client.results import Job, JobRef
from controllers.failures.wording import describe_cause
from controllers.kube.clock import parse_timestamp
from controllers.kube.errors import ApiError, KubeError, Unreachable
from controllers.util.words import duration

NO_LOG = (400, 404, 409)  # a kubelet answers 400 for a container that has not started
FAR_BACK_SECONDS = 60.0
UNSEEN_SECONDS = 10  # after which it is news that the scheduler has not looked at the job
LAST_LINES_SECONDS = 60  # of silence, after which the log of a job that has ended is given up
REMEMBERED_CHARACTERS = 64 * 1024
ESTIMATE_SECONDS, ESTIMATE_SHARE = 60, 0.2  # an estimated start that moves by less than both is no news


class Follower:
    def __init__(
        self,
        jobs: Jobs,
        out: TextIO,
        clock: Callable[[], float] = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._jobs, self._out, self._clock, self._sleep = jobs, out, clock, sleep
        self._epoch = 1  # whose log is being read
        self._after: str | None = None
        self._recent = ""  # the end of what the user has been shown of the logs
        self._quoted_epoch = 0
        self._heard_at = clock()
        self._began = clock()
        self._last_said: dict[str, Hashable] = {}  # by topic
        self._estimate: float | None = None
        self._asked_about = ""  # the job's message when `why` was last asked
        self._ask_again_at = 0.0

    def follow(self, followed: JobRef) -> Job:
        """The job once it has ended and its last line has been written. It outlasts any outage."""
        job = advance = None
        while True:
            try:
                if job is None or advance is None:
                    job, advance = self._jobs.watch(followed)
                if self._catch_up(job):
                    return job
                self._last_said.pop("outage", None)
            except (Refused, KubeError) as error:
                if not _is_outage(error):
                    raise
                self._say_once("outage", True, f"{error}; still trying")
                self._heard_at = self._clock()
            if job is None or advance is None or job.ended:
                self._sleep(POLL_SECONDS)
            else:
                job = advance(POLL_SECONDS) or job
                if job.ended:
                    self._heard_at = self._clock()

    def _catch_up(self, job: Job) -> bool:
        """Write what has happened, in its order. True once there is no more to come."""
        attempts = msgspec.convert(job.data["attempts"], list[Attempt])
        self._epoch = self._epoch if self._after or not attempts else max(self._epoch, attempts[0].epoch)
        for attempt in attempts:
            if attempt.ended_at and not (job.ended and attempt is attempts[-1]):
                if self._read_logs(job, attempt.epoch):
                    self._quote_missed_error(attempt)
                cause = describe_cause(attempt, with_log_text=True)
                self._say_once(f"attempt {attempt.epoch}", True, f"attempt {attempt.epoch} ended: {cause}")
        if not job.ended:
            self._tell_state(job, attempts)
        is_read = self._read_logs(job, job.data["epoch"])
        if not job.ended:
            return False
        if not is_read:
            if self._clock() < self._heard_at + LAST_LINES_SECONDS:
                return False
            warn("the log may lack its last lines, since a worker has not stopped")
        if attempts:
            self._quote_missed_error(attempts[-1])
        self._tell_ending(job)
        return True

    def _read_logs(self, job: Job, up_to: int) -> bool:
        """Write what there is of the attempts up to that one. True if their logs are complete."""
        rank = 0 if job.data["workers"] == 1 else None
        while self._epoch <= up_to:
            is_over = job.ended or self._epoch < job.data["epoch"] or not job.data["admitted"]
            try:
                page = self._jobs.log_page(job.key, job.uid, rank, follow=True, epoch=self._epoch, after=self._after)
            except (Refused, ApiError) as error:
                if error.code not in (*NO_LOG, 403):
                    raise
                if error.code == 403:
                    self._say_once("forbidden", True, f"its logs cannot be shown: {error}")
                if not is_over:
                    return False
                self._epoch, self._after = self._epoch + 1, None
                continue
            for note in page.notes:
                self._say_once(note, True, f"warning: {note}")
            if page.text:
                write_log(page.text, self._out)
                self._remember(page.text)
                self._heard_at = self._clock()
            self._epoch, self._after = self._epoch + (page.next is None), page.next
            if page.next and not page.more:
                return False
        return True

    def _quote_missed_error(self, attempt: Attempt) -> None:
        """A restart deletes the pods at once, so the traceback may be only in the job's status by now."""
        if attempt.epoch <= self._quoted_epoch:
            return
        self._quoted_epoch = attempt.epoch
        lines = attempt.cause.excerpt.rstrip().splitlines() if attempt.cause else []
        if lines and lines[-1] not in self._recent:
            say(f"from the log of attempt {attempt.epoch}:")
            for line in lines:
                say(f"  {line}")
            self._remember(lines[-1])

    def _remember(self, text: str) -> None:
        self._recent = (self._recent + text)[-REMEMBERED_CHARACTERS:]

    def _tell_state(self, job: Job, attempts: list[Attempt]) -> None:
        if job.state != JobState.RUNNING:
            self._tell_wait(job)
            return
        if attempts:  # an array has none
            latest = attempts[-1]
            queued_at = attempts[-2].ended_at if attempts[1:] else job.data["createdAt"]
            if queued_at and latest.admitted_at:
                waited = duration(parse_timestamp(latest.admitted_at) - parse_timestamp(queued_at))
                which = f"attempt {latest.epoch} " if latest.epoch > 1 else ""
                self._say_once("admission", latest.epoch, f"{which}admitted after {waited}")
        self._say_once("state", (job.data["epoch"], job.message), job.message)

    def _tell_wait(self, job: Job) -> None:
        now = self._clock()
        if job.message == self._asked_about and now < self._ask_again_at:
            return
        facts = self._facts(job)
        if facts is None:
            return
        # Far back in line the answer is dear, and with a kubeconfig it lists every job.
        far_back = facts["message"] != (job.message or UNSEEN)
        self._asked_about, self._ask_again_at = job.message, now + FAR_BACK_SECONDS * far_back
        if facts["message"] == UNSEEN and now < self._began + UNSEEN_SECONDS:
            return
        estimate = parse_timestamp(facts["startsAt"]) if facts["startsAt"] else None
        if _has_moved(self._estimate, estimate, now):
            self._estimate = estimate
        told = dict(why.lines(facts, now))
        state, message = job.state.lower(), facts["message"]
        news = message if message.startswith(state) else f"{state}: {message}"
        news += f"; position {facts['position']:,} in the queue {facts['queue']}" if facts["position"] else ""
        start = f"; its start is {told['Starts']}" if "Starts" in told else ""
        if self._say_once("state", (news, self._estimate), news + start) and facts["remedy"]:
            self._say_once("remedy", facts["remedy"], f"to start it: {facts['remedy']}")

    def _tell_ending(self, job: Job) -> None:
        say(state_line(job))
        if job.state != JobState.FAILED:
            return
        if job.data.get("array"):
            say(f"read a copy's log with `gpuctl logs {job.key} --index N`")
            say(f"run the failed indexes again with `gpuctl retry {job.key}`")
        elif (facts := self._facts(job)) and (failure := facts["failure"]):
            is_the_outcome = facts["reason"] == failure["reason"]
            for label, text in why.failure_lines({**failure, "excerpt": None}, is_the_outcome=is_the_outcome):
                say(f"{label + ':' if label.strip() else '':10}{text}")

    def _facts(self, job: Job) -> dict[str, Any] | None:
        """What `why` says, unless the job has moved on since, or a newer one has taken its name."""
        try:
            facts = self._jobs.why(job)
        except Refused as refused:
            if refused.code != 404:
                raise
            return None
        told = job.message or UNSEEN  # far back in line, more follows it
        return facts if f"{facts['message']}; ".startswith(f"{told}; ") else None

    def _say_once(self, topic: str, substance: Hashable, news: str) -> bool:
        if not news or self._last_said.get(topic) == substance:
            return False
        self._last_said[topic] = substance
        say(news)
        return True


def _has_moved(said: float | None, estimate: float | None, now: float) -> bool:
    if said is None or estimate is None:
        return said != estimate
    return abs(estimate - said) > max(ESTIMATE_SECONDS, ESTIMATE_SHARE * (said - now))


def _is_outage(error: Refused | KubeError) -> bool:
    return isinstance(error, Unreachable) or (isinstance(error, Refused | ApiError) and is_transient(error.code))
