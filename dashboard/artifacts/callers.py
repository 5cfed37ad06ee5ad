"""Authorization for the artifact store: who may list, read and write which tags."""

from dataclasses import dataclass

from django.http import HttpRequest

from controllers.actions.outcome import Refused
from controllers.artifacts import names
from dashboard.auth.access import Rights, job_token_of, rights_of
from dashboard.auth.job_tokens import JobToken


@dataclass(frozen=True)
class Caller:
    """The user, or the job's token, behind a request."""

    name: str
    rights: Rights
    job: JobToken | None

    @classmethod
    def of(cls, request: HttpRequest) -> "Caller":
        if job := job_token_of(request):
            if job.refusal:
                raise Refused(job.refusal, 409)
            return cls(job.run.job, Rights(), job)
        return cls(request.user.get_username(), rights_of(request.user), None)

    def writes(self, tag: str) -> bool:
        if self.job:
            return tag == self.job.run.checkpoint or tag.startswith(f"{self.job.run.job}/")
        return self.rights.operates or (not names.is_shared(tag) and tag.partition("/")[0] in self.rights.namespaces)

    def reads(self, tag: str) -> bool:
        return self.writes(tag) or (self.rights.submits and names.is_shared(tag))

    def sees(self, tag: str) -> bool:
        """Whether the caller may see the tag in a list."""
        return not self.job or self.reads(tag)

    def require_write(self, tag: str) -> None:
        if not self.writes(names.tag(tag)):
            raise self.refusal(f"write {tag}")

    def refusal(self, doing: str) -> Refused:
        """The 403 error for something that the caller may not do, with the rule that applies."""
        if self.job:
            run = self.job.run
            rule = f"this job's token is good for {run.checkpoint}, tags under {run.job}/, its model and its code"
        elif self.rights.submits:
            places = ", ".join(f"{namespace}/" for namespace in self.rights.namespaces)
            rule = f"you may use tags under {places}, and read those with no slash"
        else:
            rule = "a viewer may only list tags"
        return Refused(f"cannot {doing}: {rule}", 403)
