"""The six experiments: each node model on Cora, on Cora with encodings, and on MolHIV."""

import functools
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

from grader.api import (
    Config,
    Experiment,
    JobOptions,
    NodeClassification,
    NodeDataset,
    NodeModel,
    Session,
    Student,
    Trial,
    start_on_molecules,
)

from .checks import speed
from .checks.encodings import add_student_encodings
from .checks.models import GCN, MLP
from .probes import train_graph_classifier

SECONDS_PER_WORK_UNIT = 0.2  # on MolHIV; about eight times what stock kernels take
MIN_GPU_BATCH_WIDTH = 128 * 128  # hidden_dim * batch_size. Below it, a GPU mostly waits for Python.


class EncodedNodeClassification(NodeClassification):
    def get_graph(self, student: Student, config: Config) -> NodeDataset:
        return student.once(add_student_encodings, config.values["k"])


@dataclass(frozen=True, kw_only=True)
class GraphClassification(Experiment):
    model: str
    metric: str = "test ROC-AUC"
    protocol: str = "molhiv"
    fill_gaps: bool = True  # as the provided DEFAULT_ARGS do

    def work(self, values: dict[str, Any]) -> int:
        step_factor = max(1, 32 / values["batch_size"])
        return round(values["epochs"] * values["num_layers"] * max(values["hidden_dim"], 64) * step_factor)

    def start(self, student: Student, config: Config, seed: int, fast: bool) -> Trial:
        options = JobOptions(
            student.materials.settings.limits.seconds + SECONDS_PER_WORK_UNIT * self.work(config.values),
            gpu=fast and config.values["hidden_dim"] * config.values["batch_size"] >= MIN_GPU_BATCH_WIDTH,
            accelerate=fast,
            attempt=(self.key, seed),
        )
        create_call = functools.partial(train_graph_classifier, self.model, config.values)
        molecules, rng = student.materials.molecules(), student.rng(self.key, seed)
        return start_on_molecules(student, create_call, (self.model, "GCN_Graph"), molecules, rng, options)


def _create_experiments(model: NodeModel) -> list[Experiment]:
    key, name, layers, dropout = model.key, model.name, model.layers_check.id, model.dropout_check.id
    on_cora: dict[str, Any] = {"model": name, "protocol": "cora", "consults": (dropout, "train.eval")}
    return [
        NodeClassification(key, f"{key}.target", f"the {name}", needs=(layers, "train.fit"), **on_cora),
        EncodedNodeClassification(
            f"{key}_pe",
            f"pe.{key}_target",
            f"the {name} with encodings",
            needs=(layers, "train.fit", "pe.cora"),
            **on_cora,
        ),
        GraphClassification(
            f"graph_{key}",
            f"graph.{key}_target",
            f"the graph classifier with the {name}",
            model=name,
            needs=(layers, "graph.forward"),
            consults=(dropout,),
        ),
    ]


EXPERIMENTS = [
    item for pair in zip(_create_experiments(MLP), _create_experiments(GCN), strict=True) for item in pair
]


def prepare_inputs(session: Session, check_ids: Set[str]) -> None:
    if "eigsh.speed" in check_ids:
        session.once(speed.time_own_solver, session)
    if session.options.profile == "full" and "graph.forward" in check_ids:
        session.materials.molecules()
    if "eigsh.speed" in check_ids:  # the quick profile's longest job, which would otherwise be queued last
        session.once(speed.time_baseline, session, False)
