"""The doctor's requests. Each is a GET, or a review: a question to the API server, which stores nothing of it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from controllers.doctor.rights import Right
from controllers.doctor.snapshot import Unread, WorkerProfile
from controllers.kube.client import CONCURRENT_REQUESTS, Client, Query
from controllers.kube.errors import ApiError, KubeError, NotFound
from controllers.kube.resources import Resource, T

R = TypeVar("R")

SERVICE_ACCOUNT = "system:serviceaccount:"
REVIEWS = "authorization.k8s.io/v1"


def attempt(needs: str, read: Callable[[], R]) -> R | Unread:
    """The result of a read, or why there is none. `needs` is the right that it takes, such as `list nodes`."""
    try:
        return read()
    except KubeError as error:
        if isinstance(error, ApiError) and error.code == 403:
            return forbidden(needs)
        return Unread(f"the doctor could not {needs}: {error}", "try again")


def forbidden(needs: str) -> Unread:
    return Unread(f"the doctor may not {needs}", "give it that right, or run it with credentials that have it")


def listed(
    client: Client, resource: Resource[T], namespace: str = "", selectors: Query | None = None
) -> list[T] | Unread:
    """The objects of a kind, of which there are none if the kind is not served."""

    def read() -> list[T]:
        try:
            return client.list(resource, namespace, selectors)
        except NotFound:
            return []

    return attempt(f"list {_target(resource, namespace)}", read)


def found(client: Client, resource: Resource[T], key: str) -> T | Unread | None:
    namespace, _, name = key.rpartition("/")
    return attempt(f"get {_target(resource, namespace, name)}", lambda: client.find(resource, key))


def document(client: Client, path: str) -> dict[str, Any] | Unread:
    """A document that describes the API. It is empty if there is none."""

    def read() -> dict[str, Any]:
        try:
            return msgspec.json.decode(client.read(path), type=dict[str, Any])
        except NotFound:
            return {}
        except msgspec.DecodeError:
            raise KubeError("the answer is not from a Kubernetes API server") from None

    return attempt(f"get {path}", read)


def review_rights(
    client: Client, worker: WorkerProfile, rights: Sequence[Right], whose: str = "the worker's"
) -> dict[Right, bool] | Unread:
    """Whether the worker has each of these rights, by the API server's own authorizers."""
    kind = "SelfSubjectAccessReview" if worker.is_caller else "SubjectAccessReview"
    namespace = worker.user.removeprefix(SERVICE_ACCOUNT).partition(":")[0]
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"]
    subject = {} if worker.is_caller else {"user": worker.user, "groups": groups}

    def allowed(right: Right) -> bool:
        review = {"apiVersion": REVIEWS, "kind": kind, "spec": {**subject, "resourceAttributes": right.attributes()}}
        answer = client.write("POST", f"/apis/{REVIEWS}/{kind.lower()}s", review)
        return bool(msgspec.json.decode(answer)["status"]["allowed"])

    def review_all() -> dict[Right, bool]:
        first = allowed(rights[0])  # alone, so that a refusal is not asked for hundreds of times
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            return dict(zip(rights, [first, *pool.map(allowed, rights[1:])], strict=True))

    return attempt(f"create {kind.lower()}s to ask for {whose} rights", review_all)


def _target(resource: Resource[T], namespace: str, name: str = "") -> str:
    return Right("", resource.api_version.rpartition("/")[0], resource.plural, namespace, name).target
