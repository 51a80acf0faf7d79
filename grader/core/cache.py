"""Job results, grades and reports from earlier runs, each stored under the hash of all of its inputs.

Only the judge writes here. A confined worker can neither read nor write the directory.
"""

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Callable
from typing import TypeVar

import msgspec

from grader.core.files import get_cache_directory, write_atomically
from grader.core.hashing import compute_digest
from grader.core.versions import get_versions, hash_grader_code

MAX_CACHE_BYTES = 2 * 2**30

T = TypeVar("T")


def list_installed_packages() -> list[str]:
    """Return the name of each package's metadata directory, which includes its version."""
    directories = [directory for directory in sys.path if os.path.isdir(directory)]
    return sorted(
        name for directory in directories for name in os.listdir(directory) if name.endswith("-info")
    )


@functools.cache
def _hash_environment() -> str:
    """Return a hash of the grader's code and of all installed packages, since student code may import any."""
    return compute_digest([hash_grader_code(), list_installed_packages(), get_versions(), platform.machine()])


class Cache:
    def __init__(self, enabled: bool) -> None:
        self.enabled, self.directory, self.has_new_entries = enabled, get_cache_directory() / "runs", False

    def compute_key(self, *inputs: object) -> str:
        return compute_digest([_hash_environment(), inputs]) if self.enabled else ""

    def get(self, key: str, value_type: type[T]) -> T | None:
        if self.enabled:
            with contextlib.suppress(OSError, msgspec.MsgspecError):
                checksum, content = msgspec.msgpack.decode(
                    (self.directory / key).read_bytes(), type=tuple[str, bytes]
                )
                if checksum == compute_digest([key, content]):
                    os.utime(self.directory / key)
                    return msgspec.msgpack.decode(content, type=value_type)
        return None

    def put(self, key: str, value: object) -> None:
        if self.enabled:
            content = msgspec.msgpack.encode(value)
            with contextlib.suppress(OSError):  # a full or read-only disk only makes the next run slower
                write_atomically(
                    self.directory / key, msgspec.msgpack.encode((compute_digest([key, content]), content))
                )
                self.has_new_entries = True

    def get_or_compute(self, inputs: object, value_type: type[T], compute_value: Callable[[], T]) -> T:
        """Return the value stored for inputs, or else compute and store it."""
        key = self.compute_key(inputs)
        if (value := self.get(key, value_type)) is None:
            self.put(key, value := compute_value())
        return value

    def trim(self) -> None:
        """Delete the least recently used entries beyond MAX_CACHE_BYTES."""
        with contextlib.suppress(OSError):
            entries = (
                sorted(os.scandir(self.directory), key=lambda entry: -entry.stat().st_mtime)
                if self.has_new_entries
                else []
            )
            total_bytes = 0
            for entry in entries:
                if (total_bytes := total_bytes + entry.stat().st_size) > MAX_CACHE_BYTES:
                    os.unlink(entry)


DISABLED_CACHE = Cache(enabled=False)
