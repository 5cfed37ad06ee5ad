"""What the client raises."""

from controllers.actions.outcome import Refused


class ClientError(Refused):
    """A request was not carried out. `code` is the HTTP status that says why."""


class LoginRequired(ClientError):
    """There is no token, or it has expired or been revoked."""


class Forbidden(ClientError):
    """The user's role does not allow it."""


class NotFound(ClientError):
    """There is no such job."""


class Conflict(ClientError):
    """The job's state does not allow it, or its name is taken."""


class Unavailable(ClientError):
    """The console or the cluster did not answer, or was too busy. A later request may fare better."""


class WaitTimeout(ClientError):
    """The job had not ended in time. It has not been stopped."""


def is_transient(status: int) -> bool:
    return status == 429 or status >= 500


def error_for(status: int, cause: str) -> ClientError:
    kinds = {401: LoginRequired, 403: Forbidden, 404: NotFound, 409: Conflict}
    return (Unavailable if is_transient(status) else kinds.get(status, ClientError))(cause, status)
