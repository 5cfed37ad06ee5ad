"""Jobs through the console, under the role of the token's user and in the audit log."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from controllers.client.errors import ClientError, NotFound, Unavailable
from controllers.client.jobs import POLL_SECONDS, Advance, Jobs
from controllers.client.logins import find_login
from controllers.client.results import Job, JobRef, LogPage, Outcome
from controllers.client.transport import Transport
from controllers.sdk.gpucloud_artifacts import Store, StoreError, Unreachable

if TYPE_CHECKING:
    from controllers.code.upload import UploadedCode

RECORDED_WITHIN_SECONDS = 10


class Client(Jobs):
    """With no address and token it uses GPUCLOUD_URL and GPUCLOUD_TOKEN, or else what `gpuctl login` stored.

    `api` sends any other request of the JSON API.
    """

    def __init__(self, url: str | None = None, token: str | None = None, *, namespace: str | None = None) -> None:
        super().__init__(namespace)
        login = find_login(url, token)
        self.api = Transport(login.url, login.token)

    @property
    def url(self) -> str:
        return self.api.url

    @property
    def token(self) -> str:
        return self.api.token

    def whoami(self) -> dict[str, Any]:
        """The token's `user`, their `role`, and the `namespace` that they submit to by default."""
        return self.api.get("/whoami")

    @contextmanager
    def store(self) -> Iterator[Store]:
        """The artifact store, whose failures leave the block as ClientError."""
        try:
            yield Store(self.url, self.token)
        except Unreachable as error:
            raise Unavailable(str(error), 503) from None
        except StoreError as error:
            raise self.api.refusal(error.status, str(error)) if error.status else ClientError(str(error)) from None

    def upload_code(
        self,
        directory: str | os.PathLike[str],
        *,
        namespace: str | None = None,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> "UploadedCode":
        """Upload what has changed in a directory. Give the result's `digest` to `submit` as `code`."""
        from controllers.code.upload import upload_code  # it loads numpy

        with self.store() as store:
            return upload_code(store, Path(directory), namespace or self.namespace, progress)

    def template(self, name: str) -> dict[str, Any]:
        """The manifest of a team's template, which is NAME or NAMESPACE/NAME. It names no job."""
        return dict(self.api.get(_route("template", self.locate(name)[0]))["manifest"])

    def check(self, manifest: Mapping[str, Any]) -> None:
        # The preview checks the manifest first, and is unavailable only for want of the scheduler's prediction.
        with suppress(Unavailable):
            self.api.post("/previews/job", manifest, retry=False)

    def act(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> Outcome:
        key, uid = self.locate(job, uid)
        return Outcome.of(self.api.post(f"{job_route(key)}/{verb}", {"uid": uid, **fields}))

    def preview(self, verb: str, job: JobRef, *, uid: str = "", **fields: Any) -> dict[str, Any]:
        key, uid = self.locate(job, uid)
        return self.api.get(f"{job_route(key)}/{verb}", uid=uid, **fields)

    def watch(self, job: JobRef, *, uid: str = "") -> tuple[Job, Advance]:
        first = self.get(job, uid=uid)
        began = time.monotonic()

        def advance(seconds: float) -> Job | None:
            time.sleep(min(POLL_SECONDS, seconds))
            try:
                return self.get(first)
            except Unavailable:
                return None
            except NotFound:
                # A job that is deleted at once can be in neither the cluster nor the history for a moment.
                if time.monotonic() > began + RECORDED_WITHIN_SECONDS:
                    raise
                return None

        return first, advance

    def log_page(
        self,
        key: str,
        uid: str,
        rank: int | None,
        *,
        follow: bool,
        epoch: int | None = None,
        tail: int | None = None,
        after: str | None = None,
    ) -> LogPage:
        route = f"{job_route(key)}/logs/text"
        page = self.api.get(route, uid=uid, rank=rank, follow=follow, epoch=epoch, tail=tail, after=after)
        return LogPage(page["text"], page["next"], page["more"], page["uid"], tuple(page["notes"]))

    def _home(self) -> str:
        return str(self.whoami()["namespace"])

    def _submit(self, manifest: dict[str, Any]) -> Outcome:
        return Outcome.of(self.api.post("/jobs", manifest))

    def _list(self, namespace: str) -> tuple[list[dict[str, Any]], list[str]]:
        answer = self.api.get("/jobs/current", namespace=namespace)
        return answer["jobs"], answer["notes"]

    def _get(self, key: str, uid: str) -> dict[str, Any]:
        return self.api.get(job_route(key), uid=uid)

    def _record(self, key: str) -> dict[str, Any] | None:
        job: dict[str, Any] | None = self.api.get(f"{job_route(key)}/record")["job"]
        return job

    def _why(self, key: str) -> dict[str, Any]:
        return self.api.get(f"{job_route(key)}/why")


def job_route(key: str) -> str:
    """The route of the job NAMESPACE/NAME, to which `/logs` and the like are added."""
    return _route("job", key)


def _route(noun: str, key: str) -> str:
    namespace, _, name = key.partition("/")
    if "/" in name or {namespace, name} & {"", ".", ".."}:  # these would name another route
        raise NotFound(f"there is no {noun} {key}", 404)
    return f"/{noun}s/{quote(namespace, safe='', errors='replace')}/{quote(name, safe=':', errors='replace')}"
