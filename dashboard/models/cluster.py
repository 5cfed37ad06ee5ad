"""Models with no table, which stand for Kubernetes objects in the admin."""

from django.db import models


class ClusterObject(models.Model):
    """Gives the admin something to register. There is no table: the objects live in Kubernetes."""

    key = models.CharField(max_length=320, primary_key=True)

    class Meta:
        abstract = True
        managed = False
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


class Node(ClusterObject):
    pass


class GpuJob(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "job"


class GpuQueue(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "queue"


class Team(ClusterObject):
    pass


class NodeRepair(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "repair"


class Maintenance(ClusterObject):
    pass


class GpuReservation(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "reservation"


class GpuClaim(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "claim"


class VirtualMachine(ClusterObject):
    pass


class Provider(ClusterObject):
    pass


class MachinePool(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "pool"


class Site(ClusterObject):
    pass


class SharedQuota(ClusterObject):
    class Meta(ClusterObject.Meta):
        verbose_name = "quota"
