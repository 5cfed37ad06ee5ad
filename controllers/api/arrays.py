"""An array's part of a GpuJob's spec and status, and the names and labels of its copies."""

import hashlib
from typing import Annotated

from controllers.api import names
from controllers.api.field_types import INT32_MAX, LABEL_VALUE_LENGTH
from controllers.api.index_sets import MAX_COPIES
from controllers.api.schema import IMMUTABLE, Field
from controllers.kube.objects import KubeStruct

# Labels of a copy and of its pods
ARRAY = f"{names.GROUP}/array"  # the array's name
ARRAY_INDEX = f"{names.GROUP}/array-index"
# A copy's annotation: what it was last given of the array's spec, as a hash
ARRAY_TEMPLATE = f"{names.GROUP}/array-template"

INDEX_VARIABLE = "GPUCLOUD_ARRAY_INDEX"
COUNT_VARIABLE = "GPUCLOUD_ARRAY_COUNT"

LONGEST_SUFFIX = len(f"-{MAX_COPIES - 1}")


class ArraySpec(KubeStruct, frozen=True):
    count: Annotated[
        int,
        Field(
            f"The number of copies, each with {INDEX_VARIABLE} from 0.",
            required=True,
            minimum=1,
            maximum=MAX_COPIES,
            rules=(IMMUTABLE,),
        ),
    ] = 0
    parallelism: Annotated[
        int | None,
        Field("The most copies that run at once.", unset="as many as there is room for", minimum=1, maximum=MAX_COPIES),
    ] = None
    retry: Annotated[int, Field("Raise this number to run the failed indexes again.", minimum=0, maximum=INT32_MAX)] = 0


class ArrayStatus(KubeStruct, frozen=True):
    """Where each index stands, as the text of an IndexSet. One that has not ended and is not active has no copy yet."""

    succeeded: Annotated[
        str,
        Field(
            "The indexes that have succeeded, as ranges such as 0-4,7. Where those would pass 2,502 characters, it is "
            "a hexadecimal number such as 0x9f, whose bit N stands for index N. The other sets have the same form."
        ),
    ] = ""
    failed: Annotated[str, Field("The indexes that have failed, or whose copies were deleted unfinished.")] = ""
    active: Annotated[str, Field("The indexes whose copies wait or run. No other copy is ever admitted.")] = ""
    running: Annotated[str, Field("The active indexes whose copies are admitted.")] = ""
    retried: Annotated[str, Field("The indexes that have been retried, and so take over their checkpoint tags.")] = ""
    retry: Annotated[int, Field("The `spec.array.retry` that has been acted on.")] = 0
    last_failure: Annotated[str, Field("Which index failed last, and why. It never quotes a log.")] = ""


def copy_name(array: str, index: int) -> str:
    """The name of an array's copy. A name with no room for an index is cut, and keeps a hash of the whole."""
    room = LABEL_VALUE_LENGTH - LONGEST_SUFFIX
    if len(array) > room:
        digest = hashlib.sha256(array.encode()).hexdigest()[:8]
        array = f"{array[: room - len(digest) - 1].rstrip('-.')}-{digest}"
    return f"{array}-{index}"
