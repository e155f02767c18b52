"""From a result's failures and their causes to its status."""

from collections.abc import Callable, Collection

from oprun.compare.causes import describe_cause, likeness
from oprun.core.errors import InputError, KernelError, UnsupportedError
from oprun.results import Result


def set_error(result: Result, error: InputError | KernelError) -> None:
    """What a device's error on a valid call comes to, for a check that looks for no cause."""
    result.reason = str(error)
    if isinstance(error, KernelError):
        result.status, result.cause = error.status, error.cause
        result.causes = [error.cause] if error.cause else []
        note_printed(result, error)
    elif isinstance(error, UnsupportedError):
        result.status = "skipped"
    else:
        result.status, result.reason = "error", f"refused a valid call: {error}"


def note_printed(result: Result, error: KernelError) -> None:
    if error.printed:
        result.notes.append(f"standard error:\n{error.printed}")


class Judgement:
    """Gathers a result's failures, and passes it in the end only if every one was accepted."""

    def __init__(self, result: Result, accept: frozenset[str], *, explain: bool) -> None:
        self.result = result
        self.is_final = False
        """Whether there has been a failure that is not accepted."""
        self._accept = accept
        self._explain = explain or bool(accept)

    def fail(
        self,
        status: str,
        reason: str | None,
        explain: Callable[[], list[str]],
        *,
        complete: bool = True,
        shared: Callable[[list[str], str], Collection[str]] | None = None,
    ) -> None:
        """`explain` gives the failure's causes, which are all of them unless not `complete`.

        `shared` gives those of them that a release has too. Without it, their names decide.
        """
        result, accept = self.result, self._accept
        causes = explain() if self._explain else []
        if result.causes and not causes:
            result.notes.append("the causes that are named do not explain all of this")
        result.status, result.reason = status, reason
        result.causes += [cause for cause in causes if cause not in result.causes]
        if shared is None:
            accept = likeness.with_rows(accept)
        elif not accept.issuperset(causes):
            accept = accept.union(*(shared(causes, r) for r in likeness.releases_named(accept)))
        self.is_final |= not (causes and complete and accept.issuperset(causes))

    def close(self) -> Result:
        result = self.result
        result.cause = next(iter(result.causes), None)
        result.notes += [f"{cause}: {describe_cause(cause)}" for cause in result.causes]
        if result.causes and not self.is_final and result.status != "skipped":
            because = f": {result.reason}" if result.reason else ""
            result.notes.append(f"accepted ({result.status}{because})")
            result.status, result.reason = "pass", None
        return result
