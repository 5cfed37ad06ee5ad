"""Arrays and their copies as plain values, for tests of what reads them."""

from msgspec.structs import replace

from controllers.api.arrays import ARRAY, ARRAY_INDEX, copy_name
from controllers.kube.objects import OwnerReference


def as_copy(job, array, index):
    """The job with the name, the labels and the owner of that array's copy."""
    owner = OwnerReference(kind="GpuJob", name=array.name, uid=array.metadata.uid, controller=True)
    labels = {ARRAY: array.name, ARRAY_INDEX: str(index)}
    metadata = replace(job.metadata, name=copy_name(array.name, index), labels=labels, owner_references=(owner,))
    return replace(job, metadata=metadata)
