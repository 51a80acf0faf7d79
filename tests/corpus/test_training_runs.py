"""Grades that train models: on real data, across worker counts, from the cache and on stock kernels."""

import re

import pytest

from tests.mutants import ROOT
from tests.running import REFERENCE, edited, strip_timings

STOCK_RERUN_MESSAGE = "runs again on stock kernels"


@pytest.mark.real_data
def test_reference_gets_every_automatic_point_on_real_data(grader, real_data):
    result = grader.grade(ROOT / "reference/gnn", GRADER_DATA=real_data, GRADER_SEED=20270105)["gnn"]
    assert not result.lost and not result["provisional"] and result["score"] == 88
    assert len(result.having("manual")) == 4
    assert len(result.check("gcn.target")["pictures"][0]["scores"]) == 10
    assert "20270105" not in str(result)


@pytest.mark.real_data
def test_irreproducible_figures_are_identified(grader, real_data):
    figures = (
        "REPORTED.update(gcn=(0.93, 0.01), mlp=(58.1, 2.2), graph_mlp=None, graph_gcn=None)\ndel GCN_Graph\n"
    )
    class_directory = grader.write_class({"inflated": REFERENCE + figures + "GCN_Graph = None\n"})
    check = grader.grade(class_directory, "--data", real_data, "--seed", 20270105)["inflated"].check(
        "reported.figures"
    )
    assert check["mistakes"] == ["not-reproduced"] and check["score"] == 1 and check["flags"]
    assert "the GCN you report 0.930" in check["message"] and "MLP you report" not in check["message"]


def test_result_depends_on_the_seed_and_not_on_the_worker_count(grader):
    submission = ROOT / "submissions/cupy_notebook"
    flags = ("--practice", "--no-cache", "--only", "graph.gcn_target", "--only", "pe.cora")
    serial, parallel, reseeded = (
        strip_timings(grader.grade(submission, *flags, "--jobs", jobs, "--seed", seed)["cupy_notebook"])
        for jobs, seed in ((1, 5), (3, 5), (2, 6))
    )
    assert serial == parallel
    assert serial["checks"] != reseeded["checks"] and serial["score"] == reseeded["score"]


def test_cache_reruns_only_edited_code_and_ignores_corrupt_entries(grader, tmp_path):
    def read_cache_entries():
        return {path.name: path.read_bytes() for path in (tmp_path / "runs").iterdir()}

    flags = ("--practice", "--only", "train.*", "--only", "graph.gcn_target", "--only", "pe.toy")
    grader.grade(grader.write_class({"kim": REFERENCE}), *flags, GRADER_CACHE=tmp_path)
    initial_entries = read_cache_entries()
    keeps_f0_edit = ("torch.from_numpy(vectors[:, 1:])", "torch.from_numpy(\n        vectors[:, :-1]\n    )")
    edited_class = grader.write_class({"kim": edited(keeps_f0_edit)})
    run = grader.grade(edited_class, *flags, "--verbose", GRADER_CACHE=tmp_path)
    assert run["kim"].mistakes == {"keeps-f0"} and len(initial_entries) > 8
    assert re.findall(r"Probe (\S+): returned after", run.stderr) == ["encodings:encode"]

    for name, content in initial_entries.items():
        (tmp_path / "runs" / name).write_bytes(content[:-20] + bytes(20))
    rerun = grader.grade(grader.write_class({"kim": REFERENCE}), *flags[:3], GRADER_CACHE=tmp_path)
    assert not rerun["kim"].lost


def get_seed_scores(result, check_id):
    return result.check(check_id)["pictures"][0]["scores"]


def test_no_accel_gives_the_same_scores(grader):
    flags = (ROOT / "submissions/alice", "--practice", "--only", "gcn.target", "--only", "graph.gcn_target")
    accelerated, stock = grader.grade(*flags)["alice"], grader.grade(*flags, "--no-accel")["alice"]
    assert accelerated["score"] == stock["score"]
    for check_id in ("gcn.target", "graph.gcn_target"):
        assert get_seed_scores(accelerated, check_id) == pytest.approx(
            get_seed_scores(stock, check_id), abs=0.005
        )


def test_missed_target_costs_the_same_without_a_stock_rerun(grader):
    class_directory = grader.write_class({"kim": REFERENCE + 'CONFIGS["gcn"].update(lr=0.0001, epochs=20)\n'})
    flags = (class_directory, "--practice", "--only", "gcn.target", "--no-cache", "--verbose")
    accelerated, stock = grader.grade(*flags), grader.grade(*flags, "--no-accel")
    assert set(accelerated["kim"].lost) == {"gcn.target"} and STOCK_RERUN_MESSAGE not in accelerated.stderr
    assert accelerated["kim"]["score"] == stock["kim"]["score"]


@pytest.mark.parametrize("statement", ["x = x * 0", "raise TypeError"])
def test_code_that_the_fast_kernels_break_loses_nothing(grader, statement):
    last_layer = "        return self.convs[-1](x, edge_index)"
    source = edited(
        (last_layer, f"        if type(x) is not torch.Tensor:\n            {statement}\n{last_layer}")
    )
    run = grader.grade(grader.write_class({"kim": source}), "--practice", "--only", "gcn.target", "--verbose")
    assert not run["kim"].lost and STOCK_RERUN_MESSAGE in run.stderr
