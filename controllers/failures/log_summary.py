"""Reduces the end of one worker's log to the error that ended it, if there is one.

A log can hold tracebacks that were caught and did no harm. So an error counts only if PyTorch has marked it as
uncaught, or if the program did not go on after it.
"""

import re
import signal
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from controllers.api.workload import CauseKind
from controllers.failures import signatures
from controllers.failures.log_lines import TRACEBACK, Line, lines_of
from controllers.failures.torchrun import RankExit, TorchrunReport
from controllers.training import nccl_watchdog

EXCERPT_LINES = 24
EXCERPT_LENGTH = 2000
MESSAGE_LINES = 6  # of an exception whose message has several
# A runtime copies stdout and stderr apart, so lines that are this close together have no certain order.
SAME_MOMENT_SECONDS = 0.1
# After an error a program may say this much, for this long, as it cleans up. With more, it has gone on.
LAST_WORDS = 8
LAST_WORDS_SECONDS = 30.0
# An error that follows a lost peer this closely, with nothing between them, is its consequence.
CONSEQUENCE_SECONDS = 2.0
# A worker that makes progress this long after losing a connection has recovered.
RECOVERED_SECONDS = 120.0

_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:_?[A-Z]+[a-z]\w*|\w*error|timeout)(?::|$)")
_ERROR_LINE = re.compile(r"(?:\w+\.)*\w*(?:Error|Exception)(?::|$)|\s+what\(\): |panic: ")
_PROGRESS = re.compile(r"\b(?:step|epoch|iter|iteration|batch|loss)\W{1,4}\d|\dit/s|\ds/it", re.IGNORECASE)
_WARNING = re.compile(r"\[?W\d{3,4} |.*Warning: |.*\b[Rr]etry")
_CLEANING_UP = re.compile(r"\s|wandb: |frame #|Exception raised from|terminate called|\[?[EIW]\d{3,4} ")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_NOT_FATAL = ("Exception ignored", "Exception in thread", "--- Logging error")
# A line with none of these is ordinary, which spares most lines the search for every wording.
_ALARMS = (
    *("traceback", "error", "exception", "fail", "panic", "what(", "signal", "local_rank", "interrupt"),
    *("peer", "neighbo", "connect", "socket", "timeout", "timed out", "pipe", "route", "nccl", "lost", "shut"),
    *("gone", "died", "hung up", "mismatch", "memory", "found", "open", "module", "the bus", "file system"),
)


@dataclass(frozen=True)
class LoggedError:
    line: str
    excerpt: str
    kind: CauseKind
    at: float | None
    rank: int | None = None
    uncaught: bool = False  # its process has certainly died of it, or is about to
    mismatch: bool = False  # it says that ranks have called different collectives


@dataclass(frozen=True)
class LogSummary:
    own: LoggedError | None = None  # an error that is not about a peer
    lost_peer: LoggedError | None = None
    rank_exit: RankExit | None = None  # a rank that torchrun saw end, with no error in the log
    rank_exit_at: float | None = None
    tail: str = ""
    whole: bool = True  # enough was read that the absence of an error means something
    timeouts: nccl_watchdog.Timeouts | None = field(default_factory=dict)  # None if too little was read to tell


def summarize_log(log: str, *, whole: bool = True) -> LogSummary:
    """The summary of a log's last lines, which may have the kubelet's timestamps."""
    scan = _Scan()
    tail: deque[str] = deque(maxlen=EXCERPT_LINES // 2)
    for line in lines_of(_without_quiet_start(log)):
        if not scan.torchrun.over:
            tail.append(line.label + line.text)
        scan.take(line)
    own, lost_peer, rank_exit = scan.result()
    timeouts = nccl_watchdog.timeouts(log) if "Watchdog caught" in log else {}
    known = timeouts if timeouts or whole else None
    return LogSummary(own, lost_peer, rank_exit, scan.torchrun.failed_at, _excerpt(tail), whole, known)


def _without_quiet_start(log: str) -> str:
    """The log from its first alarming line, and at least its last few. Most of a large gang's logs have none."""
    lowered = log.encode(errors="replace").lower().decode()  # str.lower could change the length
    last_lines = len(log.rsplit("\n", EXCERPT_LINES)[0])
    first = min((at for word in _ALARMS if (at := lowered.find(word)) >= 0), default=last_lines)
    return log[log.rfind("\n", 0, min(first, last_lines)) + 1 :]


@dataclass
class _Error:
    """A traceback with those that are chained to it, or an error of one line, while its lines arrive."""

    at: float | None
    rank: int | None
    raised: bool = False
    uncaught: bool = False
    warning: bool = False  # it does not end the program
    open: bool = False  # the line that names the exception is still to come
    chained: bool = False  # another traceback of it is to come
    line: str = ""
    lines: deque[str] = field(default_factory=lambda: deque(maxlen=EXCERPT_LINES))
    message_lines: int = 0
    words_since: int = 0
    of_peer: bool = False
    mismatch: bool = False
    kind: CauseKind | None = None

    def name(self, line: str) -> None:
        self.line, self.open, self.message_lines = line.strip(), False, 0
        self.add(line)
        if signatures.is_from_a_service(line):
            self.of_peer, self.kind, self.message_lines = False, CauseKind.UNKNOWN, MESSAGE_LINES

    def add(self, line: str) -> None:
        self.lines.append(line)
        self.mismatch = self.mismatch or signatures.reports_mismatch(line)
        self.of_peer = self.of_peer or self.mismatch or signatures.reports_lost_peer(line)
        self.kind = self.kind or signatures.known_kind(line)

    def seconds_to(self, at: float | None) -> float:
        return 0.0 if at is None or self.at is None else at - self.at

    def logged(self) -> LoggedError:
        kind = CauseKind.UNKNOWN if self.of_peer else self.kind or CauseKind.CODE
        return LoggedError(self.line, _excerpt(self.lines), kind, self.at, self.rank, self.uncaught, self.mismatch)


class _Scan:
    def __init__(self) -> None:
        self._begin_round()

    def _begin_round(self) -> None:
        self.torchrun = TorchrunReport()
        self._writing: dict[str, _Error] = {}  # by label, since the lines of several processes are interleaved
        self._errors: list[_Error] = []  # those that the program has not gone on from
        self._not_fatal = False  # the next traceback is one that Python only reports

    def take(self, line: Line) -> None:
        if self.torchrun.take(line):
            return
        begins = line.text.endswith(TRACEBACK)
        # PyTorch's excepthook, which only an uncaught exception reaches, puts a space after the rank.
        uncaught = begins and line.text.startswith(" ") and line.rank is not None
        if self.torchrun.over:
            if not (uncaught or (line.text[0] != " " and _PROGRESS.search(line.text))):
                return
            self._begin_round()
        if begins:
            self._begin_traceback(line, uncaught)
        elif not self._continues_error(line):
            self._take_other(line)

    def _begin_traceback(self, line: Line, uncaught: bool) -> None:
        error = self._writing.get(line.label)
        if not (error and (error.chained or "Original " in line.text)):
            error = _Error(line.at, line.rank, raised=True, uncaught=uncaught, warning=self._not_fatal)
            self._writing[line.label] = error
            self._errors.append(error)
        error.open, error.chained, self._not_fatal = True, False, False
        error.lines.append(line.text.strip())

    def _continues_error(self, line: Line) -> bool:
        if (error := self._writing.get(line.label)) is None:
            return False
        text = line.text.removeprefix(" ") if error.uncaught else line.text
        if error.open and text.startswith(" "):
            error.lines.append(text)
        elif error.open and _EXCEPTION.match(text):
            error.name(text)
        elif text.startswith(_CHAINED):
            error.chained = True
            error.lines.append(text)
        elif self._is_more_of_message(error, line):
            error.message_lines += 1
            error.add(text)
        else:
            return False
        return True

    @staticmethod
    def _is_more_of_message(error: _Error, line: Line) -> bool:
        if error.open or not error.raised or error.message_lines >= MESSAGE_LINES:
            return False
        if error.uncaught:
            return line.text.startswith(" ")
        ordinary = line.text.startswith(_NOT_FATAL) or _WARNING.match(line.text) or _PROGRESS.search(line.text)
        return not (ordinary or error.words_since) and error.seconds_to(line.at) < SAME_MOMENT_SECONDS

    def _take_other(self, line: Line) -> None:
        text = line.text
        if text.startswith(_NOT_FATAL):
            self._not_fatal = True
        elif error := _error_of_one_line(line):
            self._errors.append(error)
            del self._errors[1:-100]  # a log may be nothing but errors
        elif self._errors and not _CLEANING_UP.match(text):
            progress = _PROGRESS.search(text) is not None
            self._errors = [error for error in self._errors if _outlasts(error, line, progress)]

    def result(self) -> tuple[LoggedError | None, LoggedError | None, RankExit | None]:
        """The worker's own error, its report of a lost peer, and a rank that ended without a word."""
        errors = [each for each in self._errors if each.line]
        lost = [each for each in errors if each.of_peer]
        uncaught = [each for each in errors if each.uncaught]
        # A rank that C++ aborts has no traceback, and its siblings report the loss of it afterwards.
        aborted = {each.rank for each in self.torchrun.exits} - {each.rank for each in lost if not each.warning}
        fatal = [each for each in errors if each.rank in aborted and not each.warning]
        last = None if uncaught else _last_cause(errors)
        own = next((each for each in (*uncaught, *reversed(fatal), last) if each and not each.of_peer), None)
        lost_peer = min(lost, key=lambda each: (not each.mismatch, each.warning, not each.raised), default=None)
        rank_exit = self._wordless_exit(errors, own)
        return own.logged() if own else None, lost_peer.logged() if lost_peer else None, rank_exit

    def _wordless_exit(self, errors: list[_Error], own: _Error | None) -> RankExit | None:
        spoke = {each.rank for each in errors if each.uncaught or (each.of_peer and not each.warning)}
        exits = [each for each in self.torchrun.exits if each.rank not in spoke]
        # C++ aborts on any exception, a lost peer's too. And an error with no rank may be any rank's.
        killed = [each for each in exits if each.code < 0 and each.code != -signal.SIGABRT]
        unexplained = [each for each in exits if not (own or None in spoke or (each.code < 0 and spoke))]
        return next(iter(killed or unexplained), None)


def _error_of_one_line(line: Line) -> _Error | None:
    if not any(map(line.text.lower().__contains__, _ALARMS)):
        return None
    error = _Error(line.at, line.rank, warning=_WARNING.match(line.text) is not None)
    error.name(line.text)
    return error if error.of_peer or (not error.warning and (error.kind or _ERROR_LINE.match(line.text))) else None


def _outlasts(error: _Error, line: Line, progress: bool) -> bool:
    """Whether an error may still be what ended the program, once this ordinary line has followed it."""
    seconds = error.seconds_to(line.at)
    error.words_since += not error.open
    if error.uncaught or error.open or (line.at is not None and seconds < SAME_MOMENT_SECONDS):
        return True
    if error.of_peer:  # a worker that has lost a peer may go on to save a checkpoint
        return not (progress and seconds > RECOVERED_SECONDS)
    return not progress and error.words_since <= LAST_WORDS and seconds <= LAST_WORDS_SECONDS


def _last_cause(errors: list[_Error]) -> _Error | None:
    """The last error that does not merely follow from the one before it."""
    cause = None
    for error in errors:
        if not error.warning and not (cause and _follows_from(cause, error)):
            cause = error
    return cause


def _follows_from(cause: _Error, later: _Error) -> bool:
    if later.of_peer:
        return False
    if not later.raised:  # such as a wrapper's own report
        return cause.raised or cause.of_peer
    at_once = cause.words_since == later.words_since and cause.seconds_to(later.at) <= CONSEQUENCE_SECONDS
    return cause.of_peer and at_once


def _excerpt(lines: Iterable[str]) -> str:
    """As many of the last lines as fit."""
    kept: list[str] = []
    room = EXCERPT_LENGTH
    for line in reversed(list(lines)):
        if (room := room - len(line) - 1) < 0:
            break
        kept.append(line)
    return "\n".join(reversed(kept))
