"""The long training runs. The judge scores their predictions against labels that no worker gets."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from grader.core.metrics import roc_auc
from grader.protocol import declarations
from grader.protocol.graphs import Molecules, PackedGraph
from grader.protocol.messages import CrashKind
from grader.protocol.records import ConfigSource, Run
from grader.worker.kernels.prefetching import prefetch_batches
from grader.worker.probes.models import NODE_MODEL_INPUTS, build_model, get_trained_model, intercept_forward
from grader.worker.probes.values import read_settings
from grader.worker.runtime.attribution import call_for_student
from grader.worker.runtime.batches import MoleculeLoader, create_data
from grader.worker.runtime.context import ProbeAborted, ProbeContext


@declarations.train_node_classifier.implement
def train_node_classifier(
    context: ProbeContext,
    model_name: str,
    config_source: ConfigSource,
    graph: PackedGraph,
    split: dict[str, np.ndarray],
    curves: bool,
) -> Run:
    # Weight decay produces denormal numbers, and each operation on one costs about 100 cycles.
    torch.set_flush_denormal(bool(context.job.accelerate))
    config, data = read_settings(context, config_source), create_data(**graph)
    indices = {part: torch.tensor(nodes) for part, nodes in split.items()}
    class_count = int(data.y.max()) + 1
    arguments = data.num_features, config["hidden_dim"], class_count, config["num_layers"], config["dropout"]
    model = build_model(context, model_name, arguments, NODE_MODEL_INPUTS)
    losses: list[float] = []
    accuracies: dict[int, float] = {}  # by epoch
    labels, train, val = data.y.clone(), indices["train"].clone(), indices["val"].clone()

    def record_progress(
        caller: nn.Module, _x: object, _edge_index: object, forward: Callable[[], Any]
    ) -> Any:
        output = forward()
        if isinstance(output, Tensor) and output.shape == (len(labels), class_count):
            if caller.training and (scores := output[train]).requires_grad:
                losses.append(F.cross_entropy(scores.detach(), labels[train]).item())
            elif losses and len(losses) not in accuracies:
                accuracies[len(losses)] = (output[val].argmax(1) == labels[val]).float().mean().item()
        return output

    with intercept_forward(model, NODE_MODEL_INPUTS, record_progress) if curves else contextlib.nullcontext():
        model = get_trained_model(model, context.get_function("train_node")(model, data, indices, config))
    recorded_curves = {
        "Training loss": np.array(losses),
        "Validation accuracy": np.array(list(accuracies.values())),
    }
    with torch.no_grad():
        model.eval()
        scores = model(data.x, data.edge_index)
    return Run(_validate_scores(scores, len(labels)).argmax(1), recorded_curves)


def train_on_molecules(
    context: ProbeContext, model: nn.Module, config: Mapping[str, Any], molecules: Molecules
) -> Run:
    """Train with Adam on binary cross entropy, and score the test molecules at the best validation epoch."""
    torch.set_flush_denormal(bool(context.job.accelerate))
    device = "cuda" if context.job.gpu else "cpu"
    if context.job.gpu:
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.cuda.manual_seed(context.job.seed)
        model.to(device)
    train, valid, test = (
        MoleculeLoader(molecules, part, config["batch_size"], device) for part in ("train", "valid", "test")
    )
    optimizer = call_for_student(
        torch.optim.Adam, model.parameters(), lr=config["lr"], weight_decay=config.get("weight_decay", 0)
    )
    losses, aucs = [], []
    for _ in range(config["epochs"]):
        model.train()
        total_loss = 0.0
        for batch in prefetch_batches(train, model):
            if batch.num_nodes > 1:  # BatchNorm cannot train on one atom
                optimizer.zero_grad()
                loss = call_for_student(F.binary_cross_entropy_with_logits, model(batch), batch.y.float())
                call_for_student(loss.backward)
                optimizer.step()
                total_loss += loss.item()
        losses.append(total_loss / len(train))
        aucs.append(roc_auc(molecules.y[valid.graphs], _score_molecules(model, valid)))
        if aucs[-1] > max(aucs[:-1], default=-1):
            best_state = copy.deepcopy(model.state_dict())
    call_for_student(model.load_state_dict, best_state)
    return Run(
        _score_molecules(model, test),
        {"Training loss": np.array(losses), "Validation ROC-AUC": np.array(aucs)},
    )


@torch.no_grad()
def _score_molecules(model: nn.Module, loader: MoleculeLoader) -> np.ndarray:
    model.eval()
    return np.concatenate(
        [_validate_scores(model(batch), batch.num_graphs, 1) for batch in prefetch_batches(loader, model)]
    ).ravel()


def _validate_scores(scores: Any, row_count: int, column_count: int | None = None) -> np.ndarray:
    is_matrix = isinstance(scores, Tensor) and scores.ndim == 2
    if not is_matrix or len(scores) != row_count or column_count not in (None, scores.shape[1]):
        raise ProbeAborted(
            CrashKind.OUTPUT, f"The model's output is not a table of scores with {row_count} rows."
        )
    return np.nan_to_num(scores.detach().float().cpu().numpy())
