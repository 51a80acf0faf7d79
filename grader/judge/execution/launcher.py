"""Starts and kills worker processes: forked from a preloaded server on Linux, spawned elsewhere."""

import contextlib
import os
import shutil
import site
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from grader.core.errors import WorkerUnavailableError
from grader.core.files import PACKAGE_DIRECTORY
from grader.protocol.fork_requests import FORK_SERVER_INTEGER

INHERITED_VARIABLES = (
    *("SYSTEMROOT", "LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_PATH", "CUDA_HOME"),
)
FIXED_VARIABLES = {
    # One thread each: workers run in parallel, and results do not depend on the number of cores.
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "PYTHONWARNINGS": "ignore",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # makes matrix products on a GPU deterministic
    # Compiled models compute the same, but need a compiler and hide their operations.
    "PYTORCH_JIT": "0",
    "TORCHDYNAMO_DISABLE": "1",
    # Keep freed tensors' pages: asking the kernel for them again costs more than most operations.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "USER": "student",
    "USERNAME": "student",
}
BOOTSTRAP_SCRIPT = (
    "import sys; sys.path.insert(0, {!r}); import grader; del sys.path[0]; from {} import main; main()"
)


@dataclass
class Worker:
    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    kill_and_wait: Callable[[], int]  # returns the exit status


class SpawnLauncher:
    """Starts a new interpreter for each worker. This is slow, but works on every operating system."""

    def __init__(self, lab_directory: Path) -> None:
        self.lab_directory = lab_directory
        self.directory = Path(tempfile.mkdtemp(prefix="gnn-grader-")).resolve()
        self.scratch_root, self.log_path = self.directory / "scratch", self.directory / "startup.log"
        self.scratch_root.mkdir()

    def warm_up(self) -> None:
        """Start any slow initialization before the first worker is requested."""

    def start(self, library_mask: int) -> Worker:
        process = self._start_python(
            "grader.worker.process.main", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert process.stdin and process.stdout

        def kill_and_wait() -> int:
            process.kill()
            return process.wait()

        return Worker(process.pid, process.stdin, process.stdout, kill_and_wait)

    def close(self) -> None:
        """Release the resources that warm_up acquired, and delete the temporary directory."""
        shutil.rmtree(self.directory, ignore_errors=True)

    def create_startup_error(self) -> WorkerUnavailableError:
        cause = self.log_path.read_text(errors="replace")[-2000:] if self.log_path.exists() else ""
        return WorkerUnavailableError(
            f"A worker could not start. `gnn-grader doctor` shows what is installed.\n{cause}"
        )

    def _start_python(self, module: str, *arguments: str, **popen_options: Any) -> subprocess.Popen[bytes]:
        import_paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        import_paths = [path for path in import_paths if path != os.getcwd()]
        if site.ENABLE_USER_SITE:
            import_paths.append(site.getusersitepackages())
        environment = {
            name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ
        } | FIXED_VARIABLES
        environment |= dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP"), str(self.scratch_root))
        environment["PYTHONPATH"] = os.pathsep.join(import_paths)
        command = [
            sys.executable,
            "-P",
            "-c",
            BOOTSTRAP_SCRIPT.format(str(PACKAGE_DIRECTORY.parent), module),
            str(self.lab_directory),
        ]
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                [*command, *arguments],
                env=environment,
                cwd=self.scratch_root,
                stderr=log,
                start_new_session=True,  # only the judge receives Ctrl-C
                **popen_options,
            )


class ForkLauncher(SpawnLauncher):
    """Forks each worker from one server that has already imported the libraries."""

    def __init__(self, lab_directory: Path) -> None:
        super().__init__(lab_directory)
        self.lock = threading.RLock()
        self.server: subprocess.Popen[bytes] | None = None
        self.socket, self.server_socket = socket.socketpair()
        self.has_started_worker = False

    def warm_up(self) -> None:
        with self.lock:
            if self.server is None:
                descriptor = self.server_socket.fileno()
                self.server = self._start_python(
                    *("grader.worker.process.fork_server", str(self.scratch_root), str(descriptor)),
                    pass_fds=[descriptor],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                )
                self.server_socket.close()

    def start(self, library_mask: int) -> Worker:
        self.warm_up()
        (worker_read_fd, requests), (replies, worker_write_fd) = os.pipe(), os.pipe()
        try:
            pid = self._send_request(-library_mask, worker_read_fd, worker_write_fd)
        finally:
            os.close(worker_read_fd)
            os.close(worker_write_fd)
        self.has_started_worker = True
        return Worker(
            pid, os.fdopen(requests, "wb"), os.fdopen(replies, "rb"), lambda: self._send_request(pid)
        )

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        if self.server:
            if not self.has_started_worker:
                self.server.kill()  # it may still be importing, and it has no workers
            self.server.wait()
        self.socket.close()
        self.server_socket.close()
        super().close()

    def _send_request(self, request: int, *pipes: int) -> int:
        with self.lock:
            try:
                socket.send_fds(self.socket, [FORK_SERVER_INTEGER.pack(request)], pipes)
                reply = self.socket.recv(FORK_SERVER_INTEGER.size, socket.MSG_WAITALL)
            except OSError as error:
                raise self.create_startup_error() from error
        if not reply:
            raise self.create_startup_error()
        return int(FORK_SERVER_INTEGER.unpack(reply)[0])


_prestarted_launchers: dict[Path, SpawnLauncher] = {}  # by lab directory


def acquire_launcher(lab_directory: Path) -> SpawnLauncher:
    """Return the prestarted launcher for lab_directory, or else a new one. The caller must close it."""
    can_fork = sys.platform == "linux" and not os.environ.get("GRADER_SPAWN")
    launcher_class = ForkLauncher if can_fork else SpawnLauncher
    return _prestarted_launchers.pop(lab_directory, None) or launcher_class(lab_directory)


@contextlib.contextmanager
def prestart_launcher(lab_directory: Path) -> Iterator[None]:
    """Warm up the launcher that acquire_launcher returns next. If unused, it is closed on exit."""
    launcher = _prestarted_launchers[lab_directory] = acquire_launcher(lab_directory)
    try:
        launcher.warm_up()
        yield
    finally:
        if _prestarted_launchers.pop(lab_directory, None):
            launcher.close()
