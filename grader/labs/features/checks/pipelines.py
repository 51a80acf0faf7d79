"""Part 4: WL features with a linear classifier, against a learned molecule classifier."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from grader.api import (
    ATOM_FEATURE_SIZES,
    Case,
    Config,
    Experiment,
    Fault,
    Function,
    JobOptions,
    Mistake,
    Molecules,
    Returned,
    Student,
    Trial,
    check,
    close,
    find_cause,
    numbers,
    observe,
    roc_auc,
    start_on_molecules,
)

from ..probes import run_wl_pipeline, train_classifier
from .colors import WL_LIBRARY_FUNCTIONS

TRAIN_CHAIN_COUNT = 1500  # enough for a classifier that is regularized for the real molecules
MIN_ROC_AUC = 0.8  # ROC-AUC on a task that one WL feature decides
WL_TIMEOUT_SECONDS = 180
SECONDS_PER_WORK_UNIT = 0.05
Molecule = tuple[Sequence[int], Sequence[tuple[int, int]]]  # the elements of the atoms, and the bonds


@check("pipeline.wl", consults=["wl.colours", "wl.features"])
def check_wl_pipeline(student: Student) -> Iterator[Fault]:
    """wl_classify learns from the training graphs, and scores unseen ones."""
    rng = student.rng("pipeline")
    (train, train_labels), (test, test_labels) = _draw_chains(rng, TRAIN_CHAIN_COUNT), _draw_chains(rng, 80)
    # Without label noise, a correct classifier may saturate and return only two distinct scores.
    noisy_labels = np.where(rng.random(TRAIN_CHAIN_COUNT) < 0.1, 1 - train_labels, train_labels)
    function, case_name = (
        Function(student, "wl_classify", WL_LIBRARY_FUNCTIONS),
        "chains that are active where two given atoms are bonded",
    )
    (result,) = function.on([Case(case_name, train, noisy_labels, test)])
    auc = _compute_auc(result, test_labels)
    if auc is not None and auc >= MIN_ROC_AUC:
        if len(np.unique(result.value)) <= 2:
            yield function.blame(result, "gives only two different scores.", "hard-predictions")
    elif auc is not None and auc <= 1 - MIN_ROC_AUC:
        yield function.blame(
            result, f"ranks the inactive ones first: its ROC-AUC is {auc:.2f}.", "scores-reversed"
        )
    elif auc is not None and (cause := find_cause(student, ["wl.colours", "wl.features"])):
        raise cause.skip(
            f"`wl_classify` runs, and cannot learn from what your code for `{cause.check_id}` gives it."
        )
    elif (
        _compute_auc(function.on([Case(case_name, train, noisy_labels, train)])[0], train_labels) or 0
    ) >= MIN_ROC_AUC:
        yield function.blame(
            result, "works only when the test graphs are the training graphs.", "separate-vocabularies"
        )
    elif auc is None:
        yield function.blame(result, "does not return one score for each test graph.")
    else:
        yield function.blame(result, f"reaches a ROC-AUC of only {auc:.2f}.", "structure-ignored")


@check("pipeline.classifier")
def check_classifier(student: Student) -> Iterator[Fault]:
    """MoleculeClassifier has two convolutions, mean pooling and a linear head."""
    chain: Molecule = [5, 6, 7], [(0, 1), (1, 2)]
    ring: Molecule = [15, 8, 16, 34, 5], [(0, 1), (1, 2), (2, 3), (3, 0), (3, 4)]
    pairs = [([a, b], [(0, 1)]) for a, b in ((5, 6), (7, 15), (5, 15), (7, 6))]
    molecules = [
        chain,
        ring,
        _join_molecules(chain, ring),
        _join_molecules(chain, chain),
        _join_molecules(chain, chain, ring),
    ]
    molecules += [(chain[0], [(0, 2), (1, 2)]), *pairs]
    cases = {"all": (_pack_molecules(molecules),), "reversed": (_pack_molecules(molecules[::-1]),)}
    observed = observe(
        student, "MoleculeClassifier", [8], ["batch"], cases | {"alone": (_pack_molecules([chain]),)}, draws=6
    )
    location, scores = observed.forward_at, observed.outputs["all"]
    if scores[0].size == 1:
        raise Mistake("pool-without-batch", f"A batch of {len(molecules)} molecules got one score.", location)
    if scores.shape[1:] != (len(molecules), 1):
        raise Fault(
            f"A batch of {len(molecules)} molecules got scores of the shape {list(scores.shape[1:])}.",
            location,
        )
    a, b, ab, aa, aab, rewired, *pair_scores = scores[:, :, 0].T.astype(float)
    scale = np.abs(scores).max()

    def is_equal(first: np.ndarray, second: np.ndarray) -> bool:
        return close(first / scale, second / scale, 1e-5)

    if not is_equal(a, observed.outputs["alone"]) or not is_equal(
        scores, observed.outputs["reversed"][:, ::-1]
    ):
        raise Mistake(
            "pool-without-batch", "A molecule's score changed with the others in its batch.", location
        )
    if is_equal(a, rewired):
        yield Mistake(
            "classifier-ignores-bonds", "The same atoms with other bonds got the same score.", location
        )
    elif observed.convolutions not in (0, 2):  # 0 means that the student wrote the layers without PyG
        yield Mistake(
            "wrong-depth", f"One pass ran {observed.convolutions} of PyG's convolutions, not 2.", location
        )
    if not is_equal(a, aa):
        yield Mistake(
            "not-mean-pooling",
            "Two copies of a molecule, as one graph, got another score than one.",
            location,
        )
    elif is_equal(ab, aab) and not is_equal(a, b):
        yield Mistake(
            "not-mean-pooling", "A second copy of one part of a graph did not move its score.", location
        )
    elif not is_equal(ab, (3 * a + 5 * b) / 8):
        is_in_unit_interval = scores.min() >= 0 and scores.max() <= 1
        if observed.normalises_graphs and not is_in_unit_interval:
            return  # two molecules in one graph share their normalization statistics
        message = (
            "Every score lay between 0 and 1."
            if is_in_unit_interval
            else "Two molecules as one graph did not get their weighted mean."
        )
        yield Mistake("sigmoid-output" if is_in_unit_interval else "head-not-linear", message, location)
    if is_equal(pair_scores[0] + pair_scores[1], pair_scores[2] + pair_scores[3]) and not is_equal(
        a, rewired
    ):
        yield Mistake(
            "activation-missing",
            "Each atom added a fixed amount to the score, whatever its neighbour.",
            location,
        )


class SubsetExperiment(Experiment):
    """Trains on all active training molecules and a random sample of the inactive ones."""

    def start(self, student: Student, config: Config, seed: int, fast: bool) -> Trial:
        dataset, rng = student.materials.molecules(), student.rng(self.key, seed)
        train = rng.permutation(dataset.split["train"])
        active = train[dataset.y[train] == 1]
        inactive = train[dataset.y[train] == 0][
            : student.materials.tables["molhiv"]["inactive_per_active"] * len(active)
        ]
        molecules = dataclasses.replace(
            dataset, split=dataset.split | {"train": rng.permutation([*active, *inactive])}
        )
        if not config.values:
            options = JobOptions(WL_TIMEOUT_SECONDS, attempt=(self.key, seed), accelerate=fast)
            return start_on_molecules(student, run_wl_pipeline, ["wl_classify"], molecules, rng, options)
        timeout_seconds = student.materials.settings.limits.seconds + SECONDS_PER_WORK_UNIT * self.work(
            config.values
        )
        options = JobOptions(timeout_seconds, attempt=(self.key, seed), accelerate=fast)
        create_call = functools.partial(train_classifier, config.values)
        return start_on_molecules(student, create_call, ["MoleculeClassifier"], molecules, rng, options)

    def work(self, values: dict[str, Any]) -> int:
        return (
            round(values["epochs"] * max(values["hidden_dim"], 64) * max(1, 32 / values["batch_size"]))
            if values
            else 0
        )


WL_EXPERIMENT = SubsetExperiment(
    "wl",
    "pipeline.wl_target",
    "the WL pipeline",
    metric="test ROC-AUC",
    protocol="molhiv",
    needs=["pipeline.wl"],
    consults=["wl.colours", "wl.features"],
)
CLASSIFIER_EXPERIMENT = SubsetExperiment(
    "classifier",
    "pipeline.classifier_target",
    "the molecule classifier",
    metric="test ROC-AUC",
    protocol="molhiv",
    needs=["pipeline.classifier"],
)


def _draw_chains(
    rng: np.random.Generator, count: int
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Return count labeled chains. Each has one oxygen and one sulfur, so atom counts do not help."""
    labels, graphs = rng.permutation(count) % 2, []
    for is_active in labels:
        atoms = rng.integers(5, 7, size=rng.integers(7, 11))
        oxygen_index = rng.integers(1, 3)
        atoms[[oxygen_index, oxygen_index + (1 if is_active else 3)]] = 7, 15
        forward_bonds = np.eye(len(atoms), k=1, dtype=np.int64)
        graphs.append((forward_bonds + forward_bonds.T, atoms))
    return graphs, labels


def _compute_auc(returned: Returned, labels: np.ndarray) -> float | None:
    """Return the ROC-AUC of returned.value, or None unless it has one finite score per label."""
    scores = numbers(returned.value)
    is_valid = scores is not None and scores.squeeze().shape == labels.shape and np.isfinite(scores).all()
    return roc_auc(labels, np.ravel(returned.value).astype(float)) if is_valid else None


def _join_molecules(*parts: Molecule) -> Molecule:
    offsets = np.cumsum([0, *(len(atoms) for atoms, _ in parts)])
    bonds = [
        (u + offset, v + offset)
        for (_, part_bonds), offset in zip(parts, offsets, strict=False)
        for u, v in part_bonds
    ]
    return [atom for atoms, _ in parts for atom in atoms], bonds


def _pack_molecules(molecules: Sequence[Molecule]) -> Molecules:
    elements = np.concatenate([atoms for atoms, _ in molecules])
    atoms = np.zeros((len(elements), len(ATOM_FEATURE_SIZES)), np.uint8)
    atoms[:, 0] = elements
    bonds = np.concatenate([molecule_bonds for _, molecule_bonds in molecules]).astype(np.int16)
    counts = np.array([[len(part) for part in molecule] for molecule in molecules]).T
    indices = np.arange(len(molecules))
    return Molecules(
        atoms,
        bonds,
        np.zeros((len(bonds), 3), np.uint8),
        counts[0],
        counts[1],
        indices % 2,
        {"test": indices},
    )
