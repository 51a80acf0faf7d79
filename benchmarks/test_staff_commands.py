"""Times the staff's commands as whole processes, for small and large inputs."""

import functools
import http.server
import itertools
import os
import subprocess
import threading

import pytest

from grader.course.gradebook import Gradebook
from grader.course.marking import save_override
from grader.course.records import TOTAL
from tests.course import write_file
from tests.running import REFERENCE, Grader, edited
from tests.scenario_labs import EXAMPLE

LABS = {"gnn": "gnn", "features": "features", "tutorial": EXAMPLE}
STUDENT_COUNTS = (30, 1000)


def create_grader(tmp_path_factory, real_data):
    grader = Grader(tmp_path_factory, proxy="")
    grader.environment["GRADER_DATA"] = str(real_data)
    return grader


@pytest.fixture
def grader(tmp_path_factory, real_data):
    """A grader with an empty cache."""
    return create_grader(tmp_path_factory, real_data)


def time_command(benchmark, group, run_command):
    """Time one successful call of run_command, and record the CPU time of its processes."""
    benchmark.group, start_times = group, os.times()
    run = benchmark.pedantic(run_command, rounds=1)
    cpu_seconds = sum(os.times()[2:4]) - sum(start_times[2:4])
    benchmark.extra_info.update(solver="gnn-grader", baseline=None, cpu_seconds=round(cpu_seconds, 1))
    assert run.status == 0, run.stdout + run.stderr
    return run


def write_roster(directory, student_count):
    rows = "".join(f"student-{index},Student No. {index}\n" for index in range(student_count))
    return write_file(directory / "roster.csv", f"id,name\n{rows}")


@pytest.mark.parametrize("lab", LABS)
def test_handout(benchmark, grader, tmp_path, lab):
    arguments = "handout", "--lab", LABS[lab], "--out", tmp_path / "handout"
    time_command(benchmark, f"handout, {lab}", lambda: grader.run(*arguments))


@pytest.mark.parametrize("platform", ["gradescope", "classroom50"])
@pytest.mark.parametrize("lab", ["gnn", "features"])
def test_package(benchmark, grader, tmp_path, lab, platform):
    arguments = "package", platform, "--lab", lab, "--to", tmp_path / "package"
    time_command(benchmark, f"package {platform}, {lab}", lambda: grader.run(*arguments))


@pytest.mark.parametrize("lab", ["tutorial", "features"])
def test_test_lab(benchmark, grader, lab):
    time_command(benchmark, f"test-lab, {lab}", lambda: grader.run("test-lab", LABS[lab], "--practice"))


@pytest.fixture(scope="module", params=STUDENT_COUNTS)
def graded_class(request, tmp_path_factory, real_data):
    """Grade a class with a roster. Return its size, the grader, its output directory and the regrade.

    The files are two programs with different comments, so that the first grade runs few jobs.
    """
    grader, student_count = create_grader(tmp_path_factory, real_data), request.param
    programs = itertools.cycle([REFERENCE, edited(("F.relu(layer(x))", "layer(x)"))])
    class_directory = grader.write_class(
        {f"student-{index}": f"{next(programs)}\n# {index}\n" for index in range(student_count)}
    )
    roster = write_roster(tmp_path_factory.mktemp("roster"), student_count)
    grade_class = functools.partial(grader.grade, class_directory, "--profile", "quick", "--roster", roster)
    output_directory = grade_class().out
    return student_count, grader, output_directory, functools.partial(grade_class, out=output_directory)


def test_class_regrade(benchmark, graded_class):
    student_count, _, _, regrade_class = graded_class
    run = time_command(benchmark, f"regrade, {student_count} unchanged, with a roster", regrade_class)
    assert len(run.students) == student_count


def test_class_export(benchmark, graded_class, tmp_path):
    """Each total is overridden, which makes the grade final and the report outdated."""
    student_count, grader, output_directory, _ = graded_class
    with Gradebook.open_results(output_directory, None) as gradebook, gradebook.begin_transaction():
        for record in gradebook.list_records():
            save_override(gradebook, record, TOTAL, "50", "Reviewed.")
    arguments = "export", output_directory, "--to", tmp_path / "grades.csv"
    run = time_command(benchmark, f"export, {student_count} marked students", lambda: grader.run(*arguments))
    assert f"Wrote the grades of {student_count} " in run.stdout


class RepositoryHandler(http.server.SimpleHTTPRequestHandler):
    """Serves one bare repository under every name, by Git's dumb HTTP protocol."""

    def translate_path(self, path):
        return super().translate_path("/" + path.split("/", 2)[-1])

    def log_message(self, *_):
        pass


@pytest.fixture
def repository_url(tmp_path_factory):
    """Yield the --url pattern of a server on loopback."""
    directory = tmp_path_factory.mktemp("repository")
    write_file(directory / "lab.py", REFERENCE)
    git = "git", "-c", "user.name=Student", "-c", "user.email=student@example.org"
    for command in ("init -q", "add .", "commit -qm Submit", "gc -q", "update-server-info"):
        subprocess.run([*git, *command.split()], cwd=directory, check=True)
    handler = functools.partial(RepositoryHandler, directory=directory / ".git")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{{id}}"
        server.shutdown()


@pytest.mark.parametrize("state", ["new", "unchanged"])
@pytest.mark.parametrize("student_count", STUDENT_COUNTS)
def test_collect(benchmark, grader, repository_url, tmp_path, student_count, state):
    roster = write_roster(tmp_path, student_count)
    options = "--url", repository_url, "--roster", roster, "--out", tmp_path / "reports"
    collect_class = functools.partial(grader.run, "collect", tmp_path / "class", *options)
    if state == "unchanged":
        collect_class()
    time_command(benchmark, f"collect, {student_count} {state} repositories", collect_class)
    assert len(list(tmp_path.glob("class/*/lab.py"))) == student_count
