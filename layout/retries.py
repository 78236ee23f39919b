"""Turning each storage library's failures into our errors, and retrying the transient ones.

No failure can then be taken for a missing object. The libraries' own retries are off where they
can be, since retries in several layers multiply. There are two: a few quick tries of each request,
and slow ones of a whole task or step.
"""

import errno
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from subzarr.credentials import redact
from subzarr.errors import AccessError, DeniedError, StorageError, SubzarrError, TransientError

T = TypeVar("T")

RETRY_DELAYS = [1.0, 2.0, 4.0, 8.0, 16.0]  # seconds, between tries of a task or step
_PAUSES = (0.2, 0.8)  # between tries of a request
_TRANSIENT_CODES = {"RequestTimeout", "ConditionalRequestConflict", "IncompleteBody", "BadDigest"}
_BAD_KEY_CODES = {
    "AuthenticationFailed", "ExpiredToken", "InvalidAccessKeyId", "InvalidToken",
    "RequestTimeTooSkewed", "SignatureDoesNotMatch", "TokenRefreshRequired",
}  # fmt: skip
# Classes go by name, so that local work imports no cloud library.
_TRANSIENT_CLASSES = {
    "ClientConnectionError", "ClientPayloadError", "ConnectionError", "FSTimeoutError",
    "HTTPClientError", "IncompleteReadError", "ResponseParserError", "ServiceRequestError",
    "ServiceResponseError", "TimeoutError",
}  # fmt: skip
_NO_KEY_CLASSES = {
    "CredentialRetrievalError", "NoCredentialsError", "PartialCredentialsError", "RefreshError",
    "SSOError", "TokenRetrievalError",
}  # fmt: skip


def attempt(where: str, action: Callable[[], T]) -> T:
    """Run a storage call. It raises FileNotFoundError, FileExistsError, or one of our errors."""
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except SubzarrError:
            raise
        except Exception as error:
            explained = _explain(where, error)
            if not isinstance(explained, TransientError) or not (pause := next(pauses, 0)):
                raise explained from None
        time.sleep(pause)


def retry_with_backoff(action: Callable[[], T]) -> T:
    """Run one of a flow's own steps, and retry it as Prefect would a task."""
    for delay in RETRY_DELAYS:
        with suppress(TransientError):
            return action()
        time.sleep(delay)
    return action()


def _explain(where: str, error: Exception) -> Exception:
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    status, code = next(filter(any, map(_reply, causes)), (0, ""))
    shown = causes[-1] if isinstance(error, FileNotFoundError) else error  # HTTP wraps any error
    reason = str(getattr(shown, "strerror", None) or shown) or type(shown).__name__
    reason = redact(reason.partition("\n")[0].rstrip("."))
    message = f"{where}: {reason}" + (f" ({code})" if code.isalpha() and code not in reason else "")
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return AccessError(f"{where}: the bucket does not exist; create it, or check the endpoint")
    if status == 401 or code in _BAD_KEY_CODES or classes & _NO_KEY_CLASSES:
        return AccessError(f"{message}; check the keys, and that they have not expired")
    if status == 403:
        return DeniedError(f"{message}; check the keys, and what they allow")
    if status == 412 or isinstance(error, FileExistsError):
        return FileExistsError(where)
    if status == 507 or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
        return StorageError(f"{message}; free some space and run again")
    if status >= 500 or status in (408, 429) or code in _TRANSIENT_CODES:
        return TransientError(message)
    if classes & _TRANSIENT_CLASSES:
        return TransientError(f"{message}; is the endpoint right, and up?")
    if isinstance(error, FileNotFoundError) and status in (0, 404, 410):
        return FileNotFoundError(where)
    if isinstance(error, PermissionError | NotADirectoryError) or "BotoCoreError" in classes:
        return AccessError(message)
    return (
        AccessError(message) if getattr(error, "errno", 0) == errno.EROFS else StorageError(message)
    )


def _reply(error: BaseException) -> tuple[int, str]:
    """The HTTP status and the service's error code, as each library keeps them."""
    if isinstance(reply := getattr(error, "response", None), dict):
        status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status, reply.get("Error", {}).get("Code", "")
    if str(error).startswith("Forbidden: "):  # all that gcsfs says of a 403
        return 403, ""
    statuses = (getattr(error, name, None) for name in ("status_code", "status", "code"))
    code = getattr(error, "error_code", None) or ""
    return next((s for s in statuses if isinstance(s, int)), 0), getattr(code, "value", code)
