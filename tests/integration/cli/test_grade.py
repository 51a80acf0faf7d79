"""The command's flags, exit statuses and result.json."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from tests.mutants import ROOT
from tests.running import QUICK, QUICK_POINTS, REFERENCE, edited, strip_timings

ALICE = ROOT / "submissions/alice"
TARGET_CHECKS = {
    f"{part}target" for part in ("mlp.", "gcn.", "pe.mlp_", "pe.gcn_", "graph.mlp_", "graph.gcn_")
}


def test_grade_is_provisional_without_datasets_or_network(grader):
    run = grader.grade(ALICE)
    result = run["alice"]
    assert run.status == 0 and "Using practice data" in run.stderr
    assert result["provisional"] and result["data"] == "practice"
    assert result.mistakes == {"one-layer", "keeps-f0"} and result.having("passed") > TARGET_CHECKS
    assert (result["format"], result["lab"], result["score"], result["max_score"]) == (1, "gnn", 81, 100)
    assert not result.check("load")["notes"]
    assert set(result.check("pe.toy")) >= {
        "title",
        "status",
        "score",
        "max_score",
        "seconds",
        "message",
        "line",
    }
    assert str(run.report("alice")) in run.stdout and (run.out / "index.html").exists()


def test_quick_profile_lists_the_checks_not_run(grader):
    code = REFERENCE + 'CONFIGS["mlp"]["epochs"] = 1\n'
    run = grader.grade(grader.write_class({"weak": code}), *QUICK)
    result = run["weak"]
    assert result["score"] == QUICK_POINTS and result["provisional"]
    assert result.having("not_run") == TARGET_CHECKS | {"reported.figures"}
    assert "Not run (27 points): mlp.target" in run.stdout
    assert "Every automatic check passed" not in run.report("weak").read_text("utf-8")


def test_only_runs_prerequisites_and_fail_under_sets_the_status(grader):
    run = grader.grade(ALICE, *QUICK, "--only", "train.ev*", "--only", "load", "--fail-under", 18)
    assert run["alice"].having("passed", "failed") == {"load", "train.eval", "mlp.layers", "gcn.layers"}
    assert run["alice"]["score"] == 17 and run.status == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["README.md"], "neither a .py file"),
        ([ALICE, "--only", "mpl.*"], "matches no check"),
        ([ALICE, "--lab", "cnn"], "The labs are: "),
        ([ALICE, "--data", "nowhere"], "is not a folder"),
        ([ALICE, "--jobs", "0"], "1 or more"),
        ([ALICE, "--seed", "abc"], "--seed"),
    ],
)
def test_usage_error_reports_its_cause(grader, arguments, cause):
    run = grader.grade(*arguments, "--practice")
    assert run.status == 2 and cause in run.stderr and "Traceback" not in run.stderr


def test_spawned_workers_give_the_same_grade(grader):
    flags = (ALICE, *QUICK, "--only", "pe.toy")
    forked, spawned = grader.grade(*flags), grader.grade(*flags, "--no-cache", GRADER_SPAWN=1)
    assert strip_timings(spawned["alice"]) == strip_timings(forked["alice"])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_or_scratch_file_outlives_the_grader(grader, tmp_path, signal_number):
    code = edited(
        (
            "        for layer in self.layers[:-1]:",
            "        open('started', 'w')\n        while True:\n            pass\n        for layer in []:",
        )
    )
    command = grader.command("grade", grader.write_class({"loop": code}), *QUICK, "--out", tmp_path / "out")
    (temporary_directory := tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        command, cwd=ROOT, env=grader.environment | {"TMPDIR": str(temporary_directory)}
    ) as process:
        while process.poll() is None and not any(
            "started" in files for _, _, files in os.walk(temporary_directory)
        ):
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
    assert len(children) >= 2
    for _ in range(600):
        if not (live_children := [child for child in children if _is_alive(child)]):
            break
        time.sleep(0.05)
    assert not live_children and not list(temporary_directory.rglob("lab.py"))


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_doctor_tests_each_confinement_guard(grader):
    run = grader.run("doctor")
    assert run.status == 0 and run.stdout.count("refused") == 6 and "torch_geometric" in run.stdout


def test_prestarted_fork_server_is_cleaned_up_after_a_usage_error(grader, tmp_path):
    run = grader.grade(tmp_path / "missing", TMPDIR=tmp_path)
    assert run.status == 2 and "does not exist" in run.stderr
    assert not list(tmp_path.glob("gnn-grader-*"))
