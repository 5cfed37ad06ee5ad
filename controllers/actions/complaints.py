"""What is wrong with an object, field by field, in plainer words than the API server's."""

import re
from typing import Any

import msgspec

from controllers.actions.outcome import Refused
from controllers.jobs.safety import SAFE_VOLUMES, Problem
from controllers.kube.errors import ApiError
from controllers.kube.resources import T


def typed(body: dict[str, Any], shape: type[T]) -> T:
    """The server reports a value of the wrong type poorly, and sometimes without its field."""
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        message, _, path = str(error).partition(" - at `$.")
        message = message.replace("`", "").replace(" | null", "").replace("Expected str,", "Expected text in quotes,")
        raise Refused([Problem(path.rstrip("`").replace("[...]", ""), message[0].lower() + message[1:])]) from None


def complaints(error: ApiError, kind: str) -> list[Problem]:
    unknown = re.findall(r'unknown field "(.*?)"', str(error))
    found = [
        Problem(field, f"is not allowed; volumes can be {SAFE_VOLUMES}")
        if re.fullmatch(r"spec\.volumes\[\d+\]\.\w+", field)
        else Problem(field, f"is not a field of a {kind}")
        for field in unknown
    ]
    for field, message in error.causes:
        if field and field != "<nil>":
            found.append(Problem(field, _plain(field, message)))
    return found


def _plain(field: str, message: str) -> str:
    if field == "metadata.name" and "RFC 1123" in message:
        return "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end"
    if "should match" in message and "[KMGTPE]" in message:
        return "must be a quantity such as 4, 500m or 16Gi"
    if "should match" in message and field == "spec.gpuModel":
        return "must be words of a model's name, such as H100, with | between choices"
    if "should match" in message and field.startswith("spec.namespaces"):
        return f"{message.split(': ')[1]} is not a valid namespace name"
    return message.replace(f"{field} in body ", "").replace('Invalid value: "object": ', "")
