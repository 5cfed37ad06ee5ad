"""Rewords the API server's validation errors, field by field."""

import re
from collections.abc import Container
from typing import Any

import msgspec

from controllers.actions.outcome import Refused
from controllers.api.gpujob import GPU_JOBS, SPEC_FIELDS
from controllers.jobs.validation import SAFE_VOLUMES
from controllers.kube.errors import ApiError
from controllers.kube.resources import T
from controllers.util.problem import Problem

_NAME = "lower-case letters, digits, '-' and '.', with a letter or digit at each end"
_LABEL = "letters, digits, '-', '_' and '.', with a letter or digit at each end"
# What the patterns of the CRDs mean, by the fields that have them. The first that matches holds.
_SPELLINGS = {
    r"^spec\.image$": "an image's name, with no spaces",
    r"^spec\.gpuModel$": "words of a model's name, such as H100, with | between choices",
    r"^spec\.model$": "a digest: sha256: and 64 hexadecimal digits",
    r"^spec\.(env\[\d+\]\.name|envFrom\[\d+\]\.prefix)$": "printable ASCII with no '='",
    r"^spec\.(volumes|volumeMounts)\[\d+\]\.name$": _NAME.replace(", '-' and '.'", " and '-'"),
    r"\.mountPath$": "a path that starts with /",
    r"^spec\.topology\.": "a node label's key, such as topology.kubernetes.io/zone",
    r"^spec\.checkpoint\.tag$": "words of letters, digits, '-', '_' and '.', with / or : between them",
    r"^spec\.(nodeSelector|podLabels|labels)\.|^spec\.offers\[\d+\]\.model$": _LABEL,
    r"[.a-z][nN]ame$|^spec\.(queue|deviceClass|provider|secret|serviceAccount|computeDomainClaim|nodes\[\d+\])$": _NAME,
    r"^spec\.after\[\d+\]$": f"the name of a job of the same namespace: {_NAME}",
}
_PHRASES = {
    r"^Invalid value: [^:]*: should be greater than or equal to (\S+)$": r"must be \1 or more",
    r"^Invalid value: [^:]*: should be less than or equal to (\S+)$": r"must be \1 or less",
    r"^Too long: may not be (?:more|longer) than (\d+).*": r"must be at most \1 characters",
    r"^Too many: \d+: must have at most (\d+) items": r"must have at most \1 entries",
    r"^Unsupported value: (.*): supported values: (.*)": r"must be one of \2, not \1",
    r"^Required value$": "is required",
}
_JOB_FIELDS = {f"spec.{name}" for name in SPEC_FIELDS}
_TYPES = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
    "null": "empty",
}


def convert_or_refuse(body: dict[str, Any], shape: type[T]) -> T:
    """The body as a struct, or Refused. The API server reports a wrong type poorly, and sometimes without its field."""
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$.")
        if types := re.fullmatch(r"Expected `([a-z| ]+)`, got `(\w+)`", message):
            wanted = " or ".join(_TYPES.get(each, each) for each in types[1].split(" | ") if each != "null")
            message = f"must be {wanted}, not {_TYPES.get(types[2], types[2]).removesuffix(' in quotes')}"
        message = message.replace("`", "")
        raise Refused([Problem(path.rstrip("`").replace("[...]", ""), message[0].lower() + message[1:])]) from None


def field_errors_of(error: ApiError, kind: str, known: Container[str] = ()) -> list[Problem]:
    """`known` are fields that this release has. If the server does not know one, its CRD is older."""
    unknown = re.findall(r'unknown field "(.*?)"', str(error))
    found = [
        Problem(field, f"is not allowed; volumes can be {SAFE_VOLUMES}")
        if re.fullmatch(r"spec\.volumes\[\d+\]\.\w+", field)
        else needs_newer_crd(field, kind)
        if field in known or (kind == GPU_JOBS.kind and field in _JOB_FIELDS)
        else Problem(field, f"is not a field of a {kind}")
        for field in unknown
    ]
    for field, message in error.causes:
        if field and field not in ("<nil>", "patch"):
            found.append(in_plain_words(Problem(field, message)))
    return found


def needs_newer_crd(field: str, kind: str) -> Problem:
    how = "apply this release's CRDs, as `gpucloud up --kubeconfig FILE --install` does"
    return Problem(field, f"is unknown to this cluster, whose {kind} CRD is older than gpucloud; {how}")


def in_plain_words(problem: Problem) -> Problem:
    """The server's complaint about a field as a sentence, with no regular expression in it."""
    field, message = problem
    message = message.replace(f"{field} in body ", "").replace('Invalid value: "object": ', "")
    if "should match" in message or "regex used for validation" in message:
        return Problem(field, _misspelt(field, message))
    for theirs, ours in _PHRASES.items():
        message = re.sub(theirs, ours, message)
    return Problem(field, message)


def _misspelt(field: str, message: str) -> str:
    given = re.match(r'Invalid value: "(.*?)": ', message)
    if field.startswith("spec.namespaces") and given:
        return f'"{given[1]}" is not a valid namespace name'
    if "[KMGTPE]" in message:
        return "must be a quantity such as 4, 500m or 16Gi"
    if rule := next((rule for fields, rule in _SPELLINGS.items() if re.search(fields, field)), None):
        return f"must be {rule}"
    # Kubernetes's own rules are in words already, and only end with their expression.
    message = re.sub(r",? *(\()?regex used for validation is '.*?'(?(1)\)|(?=\)))", "", message)
    return re.sub(r"should match '.*'", "is not in the form that this field takes", message)
