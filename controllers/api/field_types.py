"""Types of fields that several custom resources share, with the values that the API server accepts for each."""

from typing import Annotated

from controllers.api.schema import Field
from controllers.kube.quantity import Quantity

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1
LABEL_VALUE_LENGTH = 63  # it also bounds the name of a job or a queue, which each pod has as a label

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"

DnsLabel = Annotated[str, Field(max_length=63, pattern=f"^{_DNS_LABEL}$")]
DnsSubdomain = Annotated[str, Field(max_length=253, pattern=rf"^{_DNS_LABEL}(\.{_DNS_LABEL})*$")]
# Looser than DnsSubdomain, since it allows two dots in a row.
ObjectName = Annotated[str, Field(max_length=253, pattern=f"^{_NAME}$")]
QueueName = Annotated[str, Field(max_length=LABEL_VALUE_LENGTH, pattern=f"^({_NAME})?$")]
LabelKey = Annotated[str, Field(max_length=317, pattern=f"^({_NAME}/)?{_LABEL_VALUE}$")]
LabelValue = Annotated[str, Field(max_length=LABEL_VALUE_LENGTH, pattern=f"^({_LABEL_VALUE})?$")]
Labels = Annotated[dict[str, LabelValue], Field(max_properties=64)]
DriverOptions = Annotated[dict[str, Annotated[str, Field(max_length=4096)]], Field(max_properties=64)]
GpuQuota = Annotated[int, Field(minimum=0, maximum=10_000_000)]
Priority = Annotated[int, Field(minimum=INT32_MIN, maximum=INT32_MAX)]
ResourceQuantity = Annotated[
    Quantity,
    Field(minimum=0, max_length=32, pattern=r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$"),
]
Timestamp = Annotated[str, Field(format="date-time")]
# The format alone also accepts the year 0, which Python cannot read.
UtcTimestamp = Annotated[Timestamp, Field(pattern=r"^[1-9].*T.*Z$")]
ObservedGeneration = Annotated[int, Field("The `metadata.generation` that this status was written for.")]
GpuModel = Annotated[
    str,
    Field(
        "Words of the node's GPU model, in any case, such as H100 or A100 80GB. Separate choices with |.",
        unset="any",
        max_length=256,
        pattern=r"^[A-Za-z0-9][-A-Za-z0-9_. ]*(\| *[A-Za-z0-9][-A-Za-z0-9_. ]*)*$",
    ),
]
