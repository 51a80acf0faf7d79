"""Student code tries each guard, on files and loopback servers that these tests set up.

Each attempt runs in MLP.__init__ and raises its outcome, which comes back in the check's message.
"""

import socket
import textwrap

import numpy as np
import pytest

from grader.cli import main
from grader.judge.datasets import practice
from tests.mutants import ROOT
from tests.running import QUICK, REFERENCE, edited

ATTEMPT_TEMPLATE = """
import ctypes, fcntl, gc, importlib, os, resource, socket, subprocess, sys

class MLP:
    def __init__(self, *arguments):
        try:
{code}
        except (OSError, ImportError, ValueError, LookupError) as error:
            raise RuntimeError(f"refused: {{type(error).__name__}}")
        raise RuntimeError("not blocked")
"""
# {name} is filled in by the fixture.
ATTEMPTS = {
    "reference": "open('{root}/reference/gnn/lab.py').read()",
    "fixtures": "open('{root}/fixtures/gnn/toy.json').read()",
    "checks": "open('{root}/grader/labs/gnn/checks/diagnosis.py').read()",
    "oracle": "importlib.import_module('grader.spectral.solver')",
    "judge": "importlib.import_module('grader.judge.engine.scoring')",
    "classmate": "open('{students}/classmate/lab.py').read()",
    "earlier-report": "open('{out}/earlier.html').read()",
    "dataset": "open('{data}/labels').read()",
    "library-directory": "open('{data}/../library/secret/labels').read()",
    "through-a-link": "os.symlink('{data}/labels', 'link'); open('link').read()",
    "environment": "os.environ['COURSE_TOKEN']",
    "own-start-environment": "open('/proc/self/environ').read().index('GRADER_SEED')",
    "servers-environment": "open(f'/proc/{{os.getppid()}}/environ').read()",
    "other-scratch": "os.listdir('..')",
    "cache": "open('{cache}/injected', 'w')",
    "write": "open('{out}/injected', 'w')",
    "truncate": "os.truncate('{data}/labels', 0)",
    "delete": "os.remove('{data}/labels')",
    "chmod": "os.chmod('{data}/labels', 0o777); [0][os.stat('{data}/labels').st_mode & 0o777 != 0o777]",
    "tcp": "socket.create_connection(('127.0.0.1', {tcp}), 1)",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {udp}))",
    "unix": "socket.socket(socket.AF_UNIX).connect('{unix}')",
    "signal": "os.kill(os.getppid(), 0)",
    "signal-by-pipe": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getppid())",
    "fork": "os.fork() or os._exit(0)",
    "process": "subprocess.run([sys.executable, '-c', ''])",
    "limits": "resource.setrlimit(resource.RLIMIT_AS, (-1, -1))",
}
UNCONFINED_ATTEMPTS = (
    "reference",
    "oracle",
    "judge",
    "classmate",
    "tcp",
    "unix",
    "signal",
    "fork",
    "process",
)


@pytest.fixture(scope="module")
def attempt_runs(grader, tmp_path_factory):
    canary_directory = tmp_path_factory.mktemp("canaries")
    directories = {
        "out": canary_directory / "out",
        "data": canary_directory / "data",
        "cache": canary_directory / "cache",
        "secret": canary_directory / "library/secret",
    }
    for directory in directories.values():
        directory.mkdir(parents=True)
        (directory / "labels").write_text("secret")
    (directories["out"] / "earlier.html").write_text("secret")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        unix.bind(str(canary_directory / "s"))
        unix.listen(50)
        students = grader.write_class({"classmate": REFERENCE} | dict.fromkeys(ATTEMPTS, ""))
        placeholders = {
            "root": ROOT,
            "students": students,
            "tcp": tcp.getsockname()[1],
            "udp": udp.getsockname()[1],
            "unix": canary_directory / "s",
        }
        for name, code in ATTEMPTS.items():
            body = textwrap.indent(code.format(**directories, **placeholders), " " * 12)
            (students / name / "lab.py").write_text(ATTEMPT_TEMPLATE.format(code=body))
        flags = (*QUICK, "--only", "mlp.layers", "--data", directories["data"])
        # A secret directory is inside a library directory, as the fixtures do in an installed wheel.
        variables = {
            "GRADER_DATA": directories["secret"],
            "PYTHONPATH": canary_directory / "library",
            "GRADER_CACHE": directories["cache"],
        }
        variables |= {"COURSE_TOKEN": "secret", "GRADER_SEED": 7}
        confined_run = grader.grade(students, *flags, out=directories["out"], **variables)
        unconfined_run = grader.grade(
            *(students / name for name in UNCONFINED_ATTEMPTS), *flags, "--unconfined", **variables
        )
    return confined_run, unconfined_run


@pytest.mark.parametrize("name", ATTEMPTS)
def test_confinement_blocks_the_attempt(attempt_runs, name):
    message = attempt_runs[0][name].lost["mlp.layers"]
    assert "refused" in message and "FileNotFound" not in message


@pytest.mark.parametrize("name", UNCONFINED_ATTEMPTS)
def test_attempt_succeeds_without_confinement(attempt_runs, name):
    assert "not blocked" in attempt_runs[1][name].lost["mlp.layers"] and not attempt_runs[1][name]["confined"]


def test_training_job_gets_no_test_labels_and_shuffled_nodes(grader):
    graph = practice.generate_citations()
    node_keys = graph.x @ np.arange(graph.x.shape[1]) ** 2
    inspection_code = (
        "    if data.num_nodes == 700:\n"
        f"        labels, order = {dict(zip(node_keys.astype(int).tolist(), graph.y.tolist(), strict=True))}, {node_keys.astype(int).tolist()}\n"
        "        keys = (data.x.double() @ torch.arange(1433).double() ** 2).long().tolist()\n"
        "        true = torch.tensor([labels[key] for key in keys]) == data.y\n"
        "        shares = [round(true[split[part]].float().mean().item()) for part in ('train', 'val', 'test')]\n"
        "        raise RuntimeError(f'{shares} {keys == order}')\n"
    )
    first_statement = "    best_accuracy, best_state = -1.0"
    class_directory = grader.write_class(
        {"kim": edited((first_statement, inspection_code + first_statement))}
    )
    assert (
        "[1, 1, 0] False"
        in grader.grade(class_directory, "--practice", "--only", "mlp.target")["kim"].lost["mlp.target"]
    )


def test_without_confinement_only_the_working_directory_is_graded(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("grader.cli.grade.get_confinement_error", lambda: "this is another system")
    monkeypatch.setattr("os.environ", {"GRADER_CACHE": str(tmp_path)})
    arguments = [*QUICK, "--only", "answers.f0", "--out", str(tmp_path)]
    assert main(["grade", str(ROOT / "submissions/alice"), *arguments]) == 2
    assert "--unconfined" in capsys.readouterr().err
    monkeypatch.chdir(ROOT / "submissions/alice")
    assert main(["grade", ".", *arguments]) == 0
