"""Keeps a session and its fork server alive between the gradings of one process."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Self

from grader.core.cache import list_installed_packages
from grader.core.concurrency import CancellationReason
from grader.core.errors import GraderError
from grader.core.options import Options
from grader.judge.engine.session import Session
from grader.judge.engine.spec import LabSpec


class GradingCancelledError(Exception):
    """The session was cancelled while it graded, so there is no result."""


class RestartRequiredError(GraderError):
    """The modules that the judge and the fork server have imported may differ from those on disk."""


class WarmSessions:
    """A source of sessions. Use it as a context manager, so that the last one's workers are stopped."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._installation: tuple[str | None, list[str]] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_session()

    @contextlib.contextmanager
    def open_session(self, spec: LabSpec, options: Options) -> Iterator[Session]:
        """Yield the previous session if it is usable, or else a new one, if possible on its fork server."""
        installation = options.lab_version, list_installed_packages()
        self._installation = self._installation or installation
        if installation != self._installation:
            raise RestartRequiredError(
                "The lab or the installed packages have changed. Run the command again."
            )
        session = self._session
        if session and (
            session.worker_error or dataclasses.replace(session.options, profile=options.profile) != options
        ):
            self._close_session()
            session = None
        if not session or session.cancellation.is_cancelled() or session.options != options:
            self._session = None  # the new session owns the executor, also if it fails to start
            session = self._session = Session(spec, options, previous=session)
        yield session
        if session.cancellation.is_cancelled():
            raise GradingCancelledError

    def cancel_session(self) -> None:
        """Kill the running workers, and discard the values that the session has computed. Thread-safe."""
        if session := self._session:
            session.cancellation.cancel(CancellationReason.CLOSED)

    def _close_session(self) -> None:
        if self._session:
            self._session.close()
        self._session = None
