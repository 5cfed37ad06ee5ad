"""Job templates."""

from django.db import models


class JobTemplate(models.Model):
    """A manifest that a namespace's submitters start their jobs from. It has no name or namespace of its own."""

    namespace = models.CharField(max_length=63)
    name = models.CharField(max_length=63)
    description = models.CharField(max_length=200, blank=True)
    manifest_json = models.TextField()  # as text, since PostgreSQL's jsonb would sort the fields
    version = models.PositiveIntegerField(default=1)
    saved_by = models.CharField(max_length=150)  # a name, so that the template outlives its author
    saved_at = models.DateTimeField(auto_now=True)

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["namespace", "name"], name="template_by_name")]

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"
