"""Reruns an experiment with the student's code and settings, and compares its score with the target."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy

from grader.core.errors import GraderError
from grader.judge.checks.configs import Config, get_config
from grader.judge.checks.reference_level import (
    compute_lost_share,
    compute_reference_level,
    describe_difference,
)
from grader.judge.engine.calibration import create_reference_student
from grader.judge.engine.causes import find_cause
from grader.judge.engine.check import Check
from grader.judge.engine.findings import (
    Crashed,
    Fault,
    Finding,
    Flag,
    InconclusiveError,
    NotRun,
    Shortfall,
    Skipped,
    Summary,
    UsedSettings,
)
from grader.judge.engine.materials import Materials
from grader.judge.engine.session import ProbeFuture, Session
from grader.judge.engine.settings import Calibration, Sample, Seeds, Target
from grader.judge.engine.student import Student
from grader.protocol.records import Run
from grader.result import CurvesPicture, Metric, SeedsPicture

PILOT_EPOCH_SHARE = 0.1
MAX_PILOT_DIFFERENCE = 0.1  # between the two kernels' predictions, in standard deviations of the predictions
MAX_RETRY_GAP = 6  # standard errors below the target, beyond which extra seeds cannot reach it
SUSPICIOUS_STD_COUNT = 5
MIN_SUSPICIOUS_GAP = 0.03  # for a task on which the reference is nearly perfect, or never varies
MAX_CURVE_POINTS = 2000

logger = logging.getLogger(__name__)


@dataclass
class Trial:
    """One seed's training run, which has been submitted to a worker."""

    call: ProbeFuture[Run]
    predictions: int  # the expected number of predictions
    metric: Callable[[np.ndarray], float]
    on_cpu: Callable[[], ProbeFuture[Run]] | None = None  # restarts a failed GPU run on the CPU

    def result(self) -> Run:
        try:
            return self.call.result()
        except (Fault, InconclusiveError):
            if not self.on_cpu:
                raise
        return self.on_cpu().result()


@dataclass
class Measurement:
    scores: list[float]
    curves: dict[str, list[float]]  # of the first seed
    predictions: np.ndarray  # of the first seed


@dataclass(frozen=True)
class Experiment:
    """A training experiment with a target score. A subclass implements `start`."""

    key: str  # in CONFIGS, in [textbook] and in the fixtures
    id: str  # of its check
    name: str
    _: KW_ONLY
    metric: str
    protocol: str  # the table of lab.toml with its seeds, and its entry in [budgets]
    needs: Sequence[str] = ()
    consults: Sequence[str] = ()
    fill_gaps: bool = False  # settings that the student leaves out are the textbook's

    def start(self, student: Student, config: Config, seed: int, fast: bool) -> Trial:
        raise NotImplementedError

    def work(self, values: dict[str, Any]) -> int:
        """Return the units of the budget that the settings in values use."""
        return 0

    def trivial(self, materials: Materials) -> float:
        """Return the score of guessing."""
        return 0.5

    @property
    def check(self) -> Check:
        title = (
            f"{self.name[0].upper()}{self.name[1:]} reaches the target {self.metric.removeprefix('test ')}."
        )
        run = functools.partial(_check_target, self)
        return Check(self.id, title, run, tuple(self.needs), tuple(self.consults), trains=True)

    def get_seed_counts(self, student: Student) -> Seeds:
        return student.spec.get_table(self.protocol, Seeds)

    def get_calibration(self, student: Student) -> tuple[Calibration, int]:
        """Return [calibration], and the number of seeds on which the reference is measured."""
        return student.spec.get_table("calibration", Calibration), student.spec.tables["calibration"][
            f"{self.protocol}_seeds"
        ]

    def hash_inputs(self) -> str:
        """Return a hash of anything else that makes the target stale when it changes."""
        return ""

    def measure_target(self, reference: Student, experiment_count: int) -> Target:
        """Run the reference with its own settings and with the textbook's, and set the target below both."""
        materials = reference.materials
        own_config, default_config = (
            self.config(reference),
            Config.of(materials.settings.textbook.get(self.key, {})),
        )
        tuned = self._measure_sample(reference, own_config)
        textbook = (
            tuned
            if own_config.values == default_config.values
            else self._measure_sample(reference, default_config)
        )
        # Points are lost only if the mean of most_seeds runs is below the target. The experiments share the
        # allowed misses equally, and Student's t allows for the noise in this measurement.
        calibration, _ = self.get_calibration(reference)
        quantile = -scipy.special.stdtrit(tuned.runs - 1, calibration.miss_rate / experiment_count)
        relative_error = (1 / self.get_seed_counts(reference).most_seeds + 1 / tuned.runs) ** 0.5
        margin_stds = quantile * relative_error + calibration.style_allowance[materials.kind]
        target = min(
            sample.mean - max(margin_stds * sample.spread, calibration.least_margin)
            for sample in (tuned, textbook)
        )
        logger.info("%s: %.3f ± %.3f, target %.3f", self.key, tuned.mean, tuned.spread, target)
        if target <= (trivial := self.trivial(materials)):
            raise GraderError(
                f"Guessing would reach the target of {self.key}. Use more seeds, or less allowance."
            )
        return Target(round(float(target), 3), round(trivial, 3), tuned, textbook)

    def _measure_sample(self, reference: Student, config: Config) -> Sample:
        seeds = range(self.get_calibration(reference)[1])
        scores = self.run(reference, config, seeds, reference.options.accelerate).scores
        return Sample(round(float(np.mean(scores)), 4), round(float(np.std(scores, ddof=1)), 4), len(scores))

    def config(self, student: Student) -> Config:
        is_tunable = self.key in student.materials.settings.textbook
        return get_config(student, self.key, self.fill_gaps) if is_tunable else Config.of({})

    def run(self, student: Student, config: Config, seeds: range, fast: bool) -> Measurement:
        trials: list[Trial] = []
        try:
            trials.extend(self.start(student, config, seed, fast) for seed in seeds)
            runs = [(trial, trial.result()) for trial in trials]
        finally:
            for trial in trials:
                trial.call.job_result.cancel()
        if any(run.predictions.shape != (trial.predictions,) for trial, run in runs):
            raise Fault(
                "The trained model does not give one prediction for each thing that it is asked about."
            )
        curves = list(runs[0][1].curves.items())[:2]
        return Measurement(
            [trial.metric(run.predictions) for trial, run in runs],
            {name[:40]: _convert_curve(curve) for name, curve in curves if curve.size > 1},
            runs[0][1].predictions,
        )


def _check_target(experiment: Experiment, student: Student) -> Iterator[Finding]:
    config, target = experiment.config(student), student.materials.targets[experiment.key]
    yield UsedSettings(config.shown)
    _require_within_budget(student, experiment, config)
    if student.options.profile == "quick":
        raise NotRun(
            f"The quick profile does not train, so it is not known yet whether you reach {target.target:.3f}."
        )
    level_share = student.materials.settings.reference_share
    level = (
        compute_reference_level(target, experiment.get_seed_counts(student).most_seeds)
        if level_share
        else target.target
    )
    try:
        measurement = _measure_student(student, experiment, config, target, level)
    except Fault as fault:
        yield _attribute_failed_run(student, experiment, fault)
        return

    mean, run_count = float(np.mean(measurement.scores)), len(measurement.scores)
    std_text = f" ± {np.std(measurement.scores, ddof=1):.3f} over {run_count} seeds" if run_count > 1 else ""
    yield Summary(f"The {experiment.metric} is {mean:.3f}{std_text}. The target is {target.target:.3f}.")
    scores = [round(score, 4) for score in measurement.scores]
    yield SeedsPicture(
        experiment.metric, scores, target.target, target.reference.mean, target.reference.spread
    )
    yield CurvesPicture(measurement.curves)
    paired_scores = student.session.once.compute(
        (_measure_reference, experiment.id), lambda: _measure_reference(student.session, experiment)
    )
    yield Summary(describe_difference(measurement.scores, target, paired_scores))
    yield Metric(
        f"{experiment.name.removeprefix('the ')}: {experiment.metric}",
        round(mean, 4),
        round(max(target.reference.spread, float(np.std(measurement.scores))) / run_count**0.5, 5),
        round(2 * target.reference.spread / experiment.get_seed_counts(student).seeds ** 0.5, 3),
    )
    if mean < level:
        share = compute_lost_share(mean, target, level, level_share)
        message = (
            f"That is {target.target - mean:.3f} short. Credit falls to nothing at {target.trivial:.3f}."
            if mean < target.target
            else "The target is reached."
        )
        if level > target.target:
            message += f" {level_share:.0%} of the points need the reference's level, {level:.3f}."
        yield Shortfall(
            message, share, student.submission.locate_definition("CONFIGS") if config.values else None
        )
    elif mean > max(
        min(target.reference.mean + SUSPICIOUS_STD_COUNT * target.reference.spread, 0.99),
        target.reference.mean + MIN_SUSPICIOUS_GAP,
    ):
        yield Flag(f"Too good to be true: {mean:.3f}, where the reference gets {target.reference.mean:.3f}.")


def _measure_reference(session: Session, experiment: Experiment) -> list[float] | None:
    """Return the reference's scores on the students' first seeds, or None if the run is not paired."""
    if not (session.options.paired and session.spec.reference_path):
        return None
    reference = create_reference_student(session)
    try:
        seeds = range(experiment.get_seed_counts(reference).seeds)
        return experiment.run(
            reference, experiment.config(reference), seeds, session.options.accelerate
        ).scores
    except (Fault, Skipped, InconclusiveError) as error:
        logger.warning("The reference did not run for %s: %s", experiment.id, getattr(error, "seen", error))
        return None


def _measure_student(
    student: Student, experiment: Experiment, config: Config, target: Target, level: float
) -> Measurement:
    """Return the student's scores. Stock kernels decide if the fast ones fail, or miss level unconfirmed."""
    if student.options.accelerate:
        try:
            measurement = _run_seeds(student, experiment, config, target, level, fast=True)
            if np.mean(measurement.scores) >= level or _confirm_fast_kernels(student, experiment, config):
                return measurement
        except Crashed as crashed:
            if crashed.blocks:  # it exceeded a limit, which the slower stock kernels would exceed too
                raise
        except (Fault, InconclusiveError):
            pass  # a fast kernel may be the cause
        logger.debug("%s: runs again on stock kernels.", experiment.id)
    return _run_seeds(student, experiment, config, target, level, fast=False)


def _run_seeds(
    student: Student, experiment: Experiment, config: Config, target: Target, level: float, fast: bool
) -> Measurement:
    """Run the initial seeds, and then the rest if those miss level narrowly."""
    seed_counts = experiment.get_seed_counts(student)
    measurement = experiment.run(student, config, range(seed_counts.seeds), fast)
    standard_error = max(target.textbook.spread, np.std(measurement.scores)) / seed_counts.seeds**0.5
    extra_seeds = range(seed_counts.seeds, seed_counts.most_seeds)
    if extra_seeds and 0 < level - np.mean(measurement.scores) < MAX_RETRY_GAP * standard_error:
        measurement.scores += experiment.run(student, config, extra_seeds, fast).scores
    return measurement


def _confirm_fast_kernels(student: Student, experiment: Experiment, config: Config) -> bool:
    """Return whether a short pilot run of this student's code predicts the same on fast and stock kernels.

    Both get the same random numbers, so they differ by rounding alone unless a kernel is wrong for this code.
    """
    pilot_config = config.scale_epochs(PILOT_EPOCH_SHARE)
    try:
        fast, stock = (
            experiment.run(student, pilot_config, range(1), fast).predictions.astype(float)
            for fast in (True, False)
        )
    except Fault:  # such as a schedule that needs more epochs
        return False
    return bool(np.sqrt(np.mean((fast - stock) ** 2)) <= MAX_PILOT_DIFFERENCE * stock.std())


def _require_within_budget(student: Student, experiment: Experiment, config: Config) -> None:
    work, budget = experiment.work(config.values), student.materials.settings.budgets.get(experiment.protocol)
    if budget is not None and work > budget:
        message = (
            f'`CONFIGS["{experiment.key}"]` asks for {work:,} units of work, and the budget is {budget:,}.'
        )
        hint = "The handout has the formula. Use fewer epochs or layers, or a smaller width."
        raise Fault(
            f"{message} {hint}",
            student.submission.locate_definition("CONFIGS"),
            "The settings are over the budget",
        )


def _attribute_failed_run(student: Student, experiment: Experiment, fault: Fault) -> Finding:
    """Attribute a failed run to a mistake that an earlier check found, if one can explain it."""
    check_ids, descriptions = (*experiment.needs, *experiment.consults), student.spec.descriptions
    if find_cause(
        student, check_ids, lambda cause: cause.id and not cause.blocks and descriptions[cause.id].hurts
    ):
        return Shortfall(f"The run failed. {fault.seen}", 1, None)
    if cause := find_cause(
        student, check_ids, lambda cause: not cause.id or cause.blocks or descriptions[cause.id].crashes
    ):
        return cause.skip(f"The run failed, most likely through what `{cause.check_id}` found. {fault.seen}")
    return fault


def _convert_curve(curve: np.ndarray) -> list[float]:
    return list(
        map(float, np.nan_to_num(curve.ravel()[:MAX_CURVE_POINTS].astype(float), posinf=0, neginf=0).round(4))
    )
