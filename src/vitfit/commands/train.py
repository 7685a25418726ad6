"""`train`: teach a model the classes of labelled images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Unpack

from vitfit import bundle, options
from vitfit.data.splits import prepare_splits
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.evaluation.intervals import Estimate
from vitfit.geometry import parse_size
from vitfit.options import Option
from vitfit.release.policy import read_policy
from vitfit.report.records import Report, SizeTrial
from vitfit.training.recipe import DEFAULT_TIME, Recipe
from vitfit.workflows.inherited import RecipeOptions, inherited_policy, under_policy, with_policy
from vitfit.workflows.loaded_model import histories_of
from vitfit.workflows.opening import LARGER_ENCODER, as_bundle, encoder_for, resolved

_WRITING_SECONDS = 5


@dataclass(frozen=True)
class TrainResult:
    path: Path
    score: float
    """Balanced accuracy on validation data, in points."""
    steps: int
    report: Report
    estimate: Estimate
    """The score with its interval."""
    folds: int
    """Over one if the score is cross-validated."""


@options.command
def train(
    model: options.Encoder,
    data: options.Data,
    output: options.Output,
    *,
    size: options.Size = None,
    crop: options.Crop = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    marks: options.Marks = None,
    normal: options.Normal = None,
    time: options.Time = None,
    batch_size: options.BatchSize = None,
    min_recall: options.MinRecall = None,
    teacher: Annotated[
        str | Path | None,
        Option("Distil from this model.", "MODEL", typed=str, panel=options.TRAINING),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    **choices: Unpack[RecipeOptions],
) -> TrainResult:
    """Train `model` on `data`, and write it as a bundle. Validation data makes every choice.

    With neither `time` nor `steps`, it takes at most ten minutes. With `steps` alone it repeats.
    """
    deadline = Deadline.after(DEFAULT_TIME if time is None and choices["steps"] is None else time)
    recipe = Recipe(**choices, batch_size=batch_size, seed=seed)
    given = read_policy(flags={"min_recall": min_recall})
    if teacher and recipe.unfreeze == "none":
        raise InputError("a teacher teaches only unfrozen blocks: leave out --unfreeze none")
    wanted = size if size in (None, "auto") else parse_size(size)
    any_encoder, model = model == "auto", encoder_for(model)
    start, teacher_source = resolved(model, wanted), resolved(teacher) if teacher else None
    bundle.check_destination(output, overwrite=overwrite, inputs=(model, data, teacher))
    origin = as_bundle(start)
    splits = prepare_splits(
        data,
        group=group,
        no_group=no_group,
        marks=marks,
        normal=normal,
        seed=seed,
        hold_out_test=False,
        histories=histories_of(origin, teacher_source),
    )
    policy = given.over(inherited_policy(origin, splits))
    recipe = under_policy(recipe, policy, origin, splits)

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.models.loading import load_model
    from vitfit.report.write import write_report
    from vitfit.runtimes.saving import save_bundle
    from vitfit.training.run_state import model_digest
    from vitfit.training.windows.scale import is_marked
    from vitfit.workflows.experiment import open_experiment
    from vitfit.workflows.windows import plan_windows

    source, guide = load_model(start), load_model(teacher_source) if teacher_source else None
    with open_experiment(
        Path(output),
        splits,
        recipe,
        identity=(model_digest(source), wanted, crop, model_digest(guide)),
        device=device,
        resume=resume,
        overwrite=overwrite,
    ) as experiment:
        deadline = deadline.sooner(_WRITING_SECONDS)
        plan, trials = None, tuple[SizeTrial, ...]()
        # With no size, a named model keeps its own, unless marks or its own windows say otherwise.
        free = any_encoder or is_marked(splits.train) or source.contract.windows
        if (wanted == "auto" or (wanted is None and free)) and not (crop or guide):
            frames = min(len(splits.validation), 100)
            plan = plan_windows(experiment, source, deadline, frames_read=frames)
        if plan:
            trained = experiment.train_windows(plan, deadline)
        else:
            if any_encoder:
                source = experiment.choose_encoder(source, LARGER_ENCODER, deadline)
                model = source.history[0].source or model
            sizes = experiment.sizes_for(source, wanted, crop, deadline)
            each = experiment.seconds_each(source, sizes[-1])
            least = experiment.least_seconds(each) * (2 if guide else 1)
            lead = experiment.run_state.distributed.lead
            lead(lambda: deadline.require(least, "train this model"))
            chosen, trials = experiment.choose_size(source, sizes, crop, deadline.share(0.25))
            student = experiment.framed(source, chosen, crop)
            guide = experiment.teacher_for(student, guide, deadline.share(0.45)) if guide else None
            trained = experiment.train("model", student, deadline, teacher=guide)
        report = Report(
            title=f"{model} trained on {data}",
            data=experiment.summary(),
            size_trials=trials,
            stages=trained.stages,
            notes=trained.notes,
        )

        def write() -> None:
            with bundle.staged_bundle(output, overwrite=overwrite) as folder:
                save_bundle(with_policy(trained.model, policy), folder)
                write_report(folder, report)

        experiment.run_state.distributed.lead(write)
    return TrainResult(
        Path(output), trained.score, trained.steps, report, trained.estimate, trained.folds
    )
