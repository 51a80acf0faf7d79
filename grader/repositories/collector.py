"""Fetches each repository, writes its files into the class directory, and records the commit and the time."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from grader.core.errors import GraderError
from grader.core.files import write_atomically
from grader.course.collection import (
    ID_FILE,
    STATE_DIRECTORY,
    CollectedRepository,
    hash_directory,
    load_collection,
    store_collection,
)
from grader.course.gradebook import Gradebook
from grader.repositories.extraction import extract_commit
from grader.repositories.git import BareRepository, GitRunner, RepositoryError
from grader.repositories.remotes import Remote
from grader.submission.revision import Revision

STAGING_PREFIX = "staging-"
STORE_INTERVAL_SECONDS = 1  # each store rewrites the record of the whole class


class Collector:
    def __init__(
        self,
        gradebook: Gradebook,
        directory: Path,
        runner: GitRunner,
        branch: str | None,
        as_of: datetime | None,
    ) -> None:
        self.gradebook, self.directory, self.runner, self.as_of = (
            gradebook,
            directory.resolve(),
            runner,
            as_of,
        )
        self.ref = f"refs/heads/{branch}" if branch else "HEAD"
        self.state_directory = self.directory / STATE_DIRECTORY
        self.collection = load_collection(gradebook)

    def get_revision(self, remote: Remote) -> Revision | None:
        """Return the revision that was last collected for remote."""
        repository = self.collection.repositories.get(remote.name)
        return repository.revisions[-1] if repository and repository.revisions else None

    def collect_all(self, remotes: Sequence[Remote]) -> dict[Remote, str]:
        """Collect remotes concurrently, and return the cause for each one that failed or is empty."""
        errors = {}
        with (
            self._lock_directory(),
            contextlib.closing(self.runner.map_concurrently(self._collect_repository, remotes)) as outcomes,
        ):
            pending_repositories, last_store_time = dict[Remote, CollectedRepository](), time.monotonic()
            try:
                for remote, outcome in outcomes:
                    if isinstance(outcome, RepositoryError):
                        errors[remote] = str(outcome)
                        continue
                    pending_repositories[remote] = outcome
                    if not outcome.revisions:
                        errors[remote] = f"{remote.url} is empty"
                    if time.monotonic() - last_store_time > STORE_INTERVAL_SECONDS:
                        self._store_repositories(pending_repositories)
                        pending_repositories, last_store_time = {}, time.monotonic()
            finally:
                self._store_repositories(pending_repositories)
        return errors

    @contextlib.contextmanager
    def _lock_directory(self) -> Iterator[None]:
        if self.gradebook.output_directory.resolve().is_relative_to(self.directory):
            raise GraderError(f"--out {self.gradebook.output_directory} must be outside {self.directory}.")
        if not self.collection.owns_directory(self.directory):
            if self.directory.exists() and any(self.directory.iterdir()):
                raise GraderError(
                    f"{self.directory} is not empty, and was not collected with this --out and --lab. "
                    "Name a new directory, so that nothing is overwritten."
                )
            store_collection(self.gradebook, self.collection)
            write_atomically(self.directory / ID_FILE, self.collection.id.encode())
        try:
            with FileLock(self.state_directory / "lock", timeout=0):
                self.collection = load_collection(self.gradebook)
                for path in self.state_directory.glob(f"{STAGING_PREFIX}*"):  # of an interrupted run
                    shutil.rmtree(path)
                yield
        except Timeout:
            raise GraderError(f"Another `gnn-grader collect` is writing to {self.directory}.") from None

    def _store_repositories(self, repositories: Mapping[Remote, CollectedRepository]) -> None:
        with self.gradebook.begin_transaction():
            self.collection = load_collection(self.gradebook)  # discards the edits of an interrupted call
            for remote, repository in repositories.items():
                previous_revision = self.get_revision(remote)
                self.collection.repositories[remote.name] = repository
                if (revision := self.get_revision(remote)) != previous_revision:
                    before, after = (
                        f"{item.commit} as of {item.pushed_by.isoformat(timespec='seconds')}" if item else ""
                        for item in (previous_revision, revision)
                    )
                    self.gradebook.log_change(None, "collected", before, after)
            store_collection(self.gradebook, self.collection)

    def _collect_repository(self, remote: Remote) -> CollectedRepository:
        previous = self.collection.repositories.get(remote.name) or CollectedRepository("", "", None)
        bare_repository = BareRepository(self.runner, self.state_directory / f"{remote.name}.git")
        started_at = datetime.now(UTC)
        refs = bare_repository.list_remote_refs(remote.url)
        updated = replace(previous, url=remote.url, ref=self.ref, checked_at=started_at)
        if not refs and not previous.revisions:
            return updated
        if self.ref not in refs:
            branches = ", ".join(ref.removeprefix("refs/heads/") for ref in refs if ref != "HEAD")
            raise RepositoryError(
                f"{remote.url} has no {self.ref}. Its branches, for --branch: {branches[:200] or 'none'}"
            )
        commit, student_directory = refs[self.ref], self.directory / remote.name
        current_hash = hash_directory(student_directory) if student_directory.exists() else None
        is_current = previous.revisions and previous.revisions[-1].commit == commit
        if not is_current or current_hash != previous.content_hash:
            commit = bare_repository.fetch_commit(remote.url, self.ref)
            with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=self.state_directory) as staging:
                new_directory = Path(staging, "new")
                updated.warnings = extract_commit(bare_repository, commit, new_directory)
                updated.content_hash = hash_directory(new_directory)
                # The directory has the new hash already if a run was interrupted before it stored that.
                if current_hash not in (None, previous.content_hash, updated.content_hash):
                    raise RepositoryError(
                        f"{student_directory} has local changes. Move it away, and collect again"
                    )
                if current_hash:
                    student_directory.rename(Path(staging, "old"))
                new_directory.rename(student_directory)
        revision = self._create_revision(remote.url, commit, previous)
        other_revisions = [item for item in previous.revisions if item.commit != commit]
        return replace(updated, revisions=[*other_revisions, revision])

    def _create_revision(self, url: str, commit: str, previous: CollectedRepository) -> Revision:
        now = datetime.now(UTC)
        # A query of another URL or ref says nothing about when this commit was pushed.
        pushed_after = previous.checked_at if (previous.url, previous.ref) == (url, self.ref) else None
        revision = next(
            (replace(item, url=url) for item in previous.revisions if item.commit == commit),
            Revision(url, commit, now, now, pushed_after),
        )
        if self.as_of and (revision.pushed_after is None or revision.pushed_after <= self.as_of):
            return replace(revision, pushed_by=min(revision.pushed_by, self.as_of))
        return revision
