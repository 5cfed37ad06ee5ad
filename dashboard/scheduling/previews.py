"""The effects of a change to a queue, and the preemptions that the scheduler predicts for a queue or a job."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.actions.plans import Effect, SubjectSentence, note, subjects
from controllers.api.workload import DEFAULT_QUEUE
from controllers.kube.client import Client
from controllers.util.cards import in_gpus
from controllers.util.units import seconds_as_text
from controllers.util.words import count, job_name, some
from dashboard.idle.previews import policy_effects
from dashboard.scheduling import scheduler_preview

# Kinds of effect.
PREEMPT = "preempt"
UNFORESEEN = "unforeseen"
_FIELD_LABELS = {
    "guaranteed": "Guarantee",
    "limit": "Limit",
    "weight": "Weight",
    "namespaces": "Namespaces",
    "maxPriority": "Highest priority",
    "allowedTolerations": "Tolerations",
    "defaultTimeLimitSeconds": "Default time limit",
    "maxTimeLimitSeconds": "Maximum time limit",
    "minRunSeconds": "Minimum run time",
    "timeSharing": "Shares time",
    "usageHalfLifeSeconds": "Half-life of past usage",
    "countFractions": "Counts shares and slices",
    "countForeignPods": "Counts other schedulers' GPUs",
}
_TIME_LIMITS = ("defaultTimeLimitSeconds", "maxTimeLimitSeconds")
_TIMES = (*_TIME_LIMITS, "minRunSeconds", "usageHalfLifeSeconds")
_SHOWN_IF_SET = (*_TIMES, "timeSharing", "countFractions", "countForeignPods")


def preemptions(victims: Sequence[dict[str, Any]]) -> Iterator[Effect]:
    """The effects of preempting the victims in a worker's prediction."""
    for victim in victims:
        facts = {name: victim[name] for name in ("workers", "gpus", "requeueable")}
        yield Effect(PREEMPT, victim["id"], _preemption_sentence, facts)
    lost = SubjectSentence("Bare pods cannot be requeued: ")
    yield from (note(lost, victim["id"]) for victim in victims if not victim["requeueable"])


def _preemption_sentence(effects: Sequence[Effect]) -> str:
    return f"Preempts {count(sum(each.facts['workers'] for each in effects), 'worker')} of {subjects(effects)}."


def unforeseen(refused: Refused) -> Effect:
    """The effect that stands for a missing prediction. Whoever confirms it is asked again once there is one."""
    return Effect(UNFORESEEN, "jobs", f"What this does to jobs is unknown: {refused}.", figures={"cause": str(refused)})


def queue_effects(_client: Client, dry_run: ActionOutcome) -> Iterator[Effect]:
    name = dry_run.target
    before, after = (each["spec"] if each else None for each in (dry_run.before, dry_run.after))
    if after is None:
        yield note(f"It {'has no limits from then on' if name == DEFAULT_QUEUE else 'takes no more work'}.")
    elif before is None:
        shown = [(key, word) for key, word in _FIELD_LABELS.items() if after[key] or key not in _SHOWN_IF_SET]
        yield note(f"{'; '.join(f'{word}: {_value_in_words(key, after)}' for key, word in shown)}.")
    else:
        changed = [(key, word) for key, word in _FIELD_LABELS.items() if before[key] != after[key]]
        yield from (
            note(f"{word}: from {_value_in_words(key, before)} to {_value_in_words(key, after)}.")
            for key, word in changed
        )
        if any(before[key] != after[key] for key in _TIME_LIMITS):
            yield note("Work that is running keeps the time limit with which it started.")
    yield from _turn_effects(before or {}, after or {})
    yield from policy_effects(before, after)
    try:
        prediction = scheduler_preview.predict_queue_change(name, after)
    except Refused as refused:
        yield unforeseen(refused)
    else:
        yield from _predicted_effects(prediction, after)


def _turn_effects(before: dict[str, Any], after: dict[str, Any]) -> Iterator[Effect]:
    seconds = after.get("minRunSeconds")
    if seconds and seconds != before.get("minRunSeconds"):
        yield note(
            f"A higher priority, or a queue that takes back its guarantee, may have to wait {seconds_as_text(seconds)} "
            "for this queue's jobs, also for those that run now."
        )
    if after.get("timeSharing") and not before.get("timeSharing"):
        words = "From now on, long jobs that report checkpoints can be stopped at one, also those that run now."
        yield note(f"{words} They queue again, and spend no restart.")
    elif after and before.get("timeSharing") and not after["timeSharing"]:
        yield note("Jobs that have given way return to their old places in line.")


def _value_in_words(key: str, spec: dict[str, Any]) -> str:
    if (value := spec[key]) is None:
        return "none" if key in ("limit", *_TIMES) else "any"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key in _TIMES:
        return seconds_as_text(value)
    if isinstance(value, list):
        return some(value, 8) or "none"
    return count(value, "GPU") if key in ("guaranteed", "limit") else f"{value:,}"


def _predicted_effects(prediction: dict[str, Any], spec: dict[str, Any] | None) -> Iterator[Effect]:
    """Which jobs would start is only a note, since it harms nobody and on a busy cluster changes all the time."""
    if prediction["starts"]:
        yield note(f"Lets {_job_names(prediction['starts'])} start.")
    if prediction["victims"]:
        yield from preemptions(prediction["victims"])
    elif spec and spec["guaranteed"] > prediction["used"]:
        yield note(
            "Nothing is evicted now. Work that joins the queue later can preempt borrowers, up to its guarantee."
        )
    else:
        yield note("Nothing is evicted now.")
    yield from (
        Effect("shut-out", key, _shut_out_sentence, figures={"why": why}) for key, why in prediction["refused"].items()
    )
    if prediction["admitted"]:
        over = spec and spec["limit"] is not None and prediction["used"] > spec["limit"]
        held = in_gpus(Fraction(prediction["used"]).limit_denominator()) + (", which is over the limit" if over else "")
        yield note(f"{_job_names(prediction['admitted'])} will keep running on {held}.")
    if spec and prediction["guaranteedInAll"] > prediction["gpusInAll"]:
        promised = count(prediction["guaranteedInAll"], "GPU")
        yield note(f"The guarantees would add up to {promised}, and the cluster has {prediction['gpusInAll']:,}.")


def _job_names(ids: Sequence[str]) -> str:
    return some([job_name(each) for each in ids])


def _shut_out_sentence(effects: Sequence[Effect]) -> str:
    causes = list(dict.fromkeys(each.figures["why"] for each in effects))
    return f"{subjects(effects)} could not start: {some(causes)}."
