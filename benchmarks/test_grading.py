"""Times the command as a whole process, each row beside its baseline. Every grade is checked too."""

import contextlib
import itertools
import shutil
import subprocess
import sys
import threading

import psutil
import pytest

from tests.mutants import ROOT, SOLUTIONS, copy_solution, load_mutants
from tests.running import QUICK_POINTS, Grader

# Each value is (solution name, overrides for each entry of its CONFIGS).
WORKLOADS = {
    "textbook": ("textbook", {}),
    "reference": ("reference", {}),
    "narrow_deep": ("textbook", {"hidden_dim": 16, "num_layers": 5}),
    "wide": ("textbook", {"hidden_dim": 256, "num_layers": 3}),
    "other_style": ("typed_blocks", {}),
}


@pytest.fixture
def grader(tmp_path_factory, real_data):
    """A grader with an empty cache."""
    grader = Grader(tmp_path_factory, proxy="")
    grader.environment["GRADER_DATA"] = str(real_data)
    return grader


@pytest.fixture(scope="module")
def stock_data(real_data, tmp_path_factory):
    """The datasets, already processed by PyG and ogb, which favors the baseline."""
    directory = shutil.copytree(
        real_data, tmp_path_factory.mktemp("stock") / "data", copy_function=shutil.copyfile
    )
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    script = (
        "import benchmarks, grader.labs.gnn.data as d; d.ROOT = d.Path({!r}); d.get_cora(); d.get_molhiv()"
    )
    subprocess.run([sys.executable, "-c", script.format(str(directory))], cwd=ROOT, check=True)
    return directory


@contextlib.contextmanager
def record_peak_memory(benchmark):
    """Record the peak total PSS of all child processes, which counts a shared page once."""
    stop_event, samples = threading.Event(), [0]

    def sample_memory():
        for interval_seconds in itertools.chain([0.3] * 5, itertools.repeat(2)):  # sampling uses CPU
            if stop_event.wait(interval_seconds):
                break
            with contextlib.suppress(psutil.Error):
                processes = psutil.Process().children(recursive=True)
                samples.append(sum(process.memory_full_info().pss for process in processes))

    thread = threading.Thread(target=sample_memory)
    thread.start()
    yield
    stop_event.set()
    thread.join()
    benchmark.extra_info["peak_megabytes"] = round(max(samples) / 2**20)


def time_action(benchmark, group, solver, action, rounds=1, baseline=None):
    benchmark.group = group
    benchmark.extra_info.update(solver=solver, baseline=baseline)
    with record_peak_memory(benchmark):
        return benchmark.pedantic(action, rounds=rounds)


@pytest.mark.parametrize(
    ("workload", "solver"), list(itertools.product(WORKLOADS, ["stock PyG", "gnn-grader"]))
)
def test_full_grade(benchmark, grader, stock_data, tmp_path, workload, solver):
    solution, overrides = WORKLOADS[workload]
    lab_path = copy_solution(solution, tmp_path / "student") / "lab.py"
    lab_path.write_text(
        f"{lab_path.read_text()}\nfor entry in CONFIGS.values():\n    entry.update({overrides})\n"
    )
    if solver == "stock PyG":
        command = [sys.executable, "-m", "benchmarks.stock_runs", lab_path, stock_data]
        time_action(
            benchmark,
            f"full grade: {workload}",
            solver,
            lambda: subprocess.run(command, cwd=ROOT, check=True),
        )
    else:
        run = time_action(
            benchmark, f"full grade: {workload}", solver, lambda: grader.grade(lab_path), baseline="stock PyG"
        )
        missed_targets = [id for id in run["student"].lost if "target" in id]
        assert set(run["student"].lost) <= {*missed_targets, "reported.figures"}
        benchmark.extra_info["targets_missed"] = len(missed_targets)


@pytest.mark.parametrize("solver", ["correct", "dropout in evaluation"])
def test_missed_target(benchmark, grader, tmp_path, solver):
    lab_path = copy_solution("textbook", tmp_path / "student") / "lab.py"
    if solver != "correct":
        lab_path.write_text(lab_path.read_text().replace("training=self.training", "training=True"))
    baseline = None if solver == "correct" else "correct"
    run = time_action(
        benchmark, "full grade: missed target", solver, lambda: grader.grade(lab_path), baseline=baseline
    )
    assert ("mlp.target" in run["student"].lost) == (solver != "correct")


def test_command_quick_profile(benchmark, grader):
    arguments = SOLUTIONS["textbook"], "--profile", "quick", "--no-cache"
    run = time_action(
        benchmark, "quick, one student, cold", "gnn-grader", lambda: grader.grade(*arguments), rounds=5
    )
    assert run["textbook"]["score"] == QUICK_POINTS


@pytest.mark.parametrize("student_count", [30, 300])
def test_command_quick_profile_on_a_class(benchmark, grader, tmp_path, student_count):
    """The cache is disabled, since it would skip the code that these submissions share."""
    mutants = load_mutants()
    for index in range(student_count):
        mutants[index * len(mutants) // student_count].write(tmp_path)
    arguments = tmp_path, "--profile", "quick", "--no-cache"
    run = time_action(
        benchmark, f"quick, {student_count} students", "gnn-grader", lambda: grader.grade(*arguments)
    )
    assert run.status == 0 and len(run.students) == student_count


def test_command_regrade(benchmark, grader):
    alice = ROOT / "submissions/alice"
    first_result = grader.grade(alice)["alice"]
    assert (
        time_action(benchmark, "regrade, unchanged", "gnn-grader", lambda: grader.grade(alice), rounds=5)[
            "alice"
        ]
        == first_result
    )


def test_command_help(benchmark, grader):
    assert time_action(benchmark, "--help", "gnn-grader", lambda: grader.run("--help"), rounds=10).status == 0
