"""The fork server imports the libraries once, and then forks a worker for each request.

It never receives a label, a seed or a submission, so a worker inherits none.
"""

import contextlib
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

from grader.protocol.fork_requests import FORK_SERVER_INTEGER
from grader.protocol.libraries import COMPILER_BIT
from grader.worker.process import preloading
from grader.worker.process.deferred_compiler import DeferredCompiler
from grader.worker.process.main import LabModules, preload_modules, prepare_imports, serve_job

NO_DEFERRAL_FLAG = "--no-deferral"


def main() -> None:
    lab_directory, scratch_root, descriptor, *flags = sys.argv[1:]
    judge = socket.socket(fileno=int(descriptor))
    worker_pids: set[int] = set()
    try:
        lab_modules, compiler = _preload_modules(Path(lab_directory), NO_DEFERRAL_FLAG not in flags)
        with contextlib.suppress(ConnectionError):
            _serve_requests(lab_modules, compiler, judge, worker_pids)
    finally:
        # Also reached when the judge is killed, since that closes its end of the socket.
        for pid in worker_pids:
            _kill_worker(pid)
        shutil.rmtree(scratch_root, ignore_errors=True)
    shutil.rmtree(Path(scratch_root).parent, ignore_errors=True)  # not after a crash, whose log is there
    os._exit(0)  # unloading torch would take half a second


def _preload_modules(lab_directory: Path, defer_compiler: bool) -> tuple[LabModules, DeferredCompiler | None]:
    environment, working_directory = dict(os.environ), os.getcwd()

    def restart_without_deferral() -> None:
        """A lab's module needs the compiler. Finishing its import now could run a submodule twice."""
        os.chdir(working_directory)
        os.execve(sys.executable, [*sys.orig_argv, NO_DEFERRAL_FLAG], environment)

    prepare_imports()
    compiler = DeferredCompiler(restart_without_deferral) if defer_compiler else None
    lab_modules = preload_modules(lab_directory)
    if compiler:
        compiler.on_use = compiler.finish_import
    return lab_modules, compiler


def _serve_requests(
    lab_modules: LabModules, compiler: DeferredCompiler | None, judge: socket.socket, worker_pids: set[int]
) -> None:
    while True:
        message, descriptors, _, _ = socket.recv_fds(judge, FORK_SERVER_INTEGER.size, 2)
        if not message:
            return
        (request,) = FORK_SERVER_INTEGER.unpack(message)
        if request <= 0:
            if compiler and -request & COMPILER_BIT:
                compiler.finish_import()
            preloading.import_libraries(-request)
            reply = os.fork()
            if reply == 0:
                try:
                    judge.close()
                    serve_job(lab_modules, *descriptors)
                finally:
                    os._exit(1)
            worker_pids.add(reply)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            worker_pids.remove(request)
            reply = _kill_worker(request)
        judge.sendall(FORK_SERVER_INTEGER.pack(reply))


def _kill_worker(pid: int) -> int:
    """Return the worker's exit status."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
