"""`fit`: the whole job, from a pretrained model and labelled images to a verdict."""

import os
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from vitfit import bundle, options
from vitfit.compression.config import check_drop
from vitfit.data.attributes import check_slices
from vitfit.data.dataset import match_classes
from vitfit.data.splits import prepare_splits
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.options import Option
from vitfit.progress import log
from vitfit.release.registry import DEFAULT_REGISTRY
from vitfit.release.verdicts import Verdict
from vitfit.report.records import Report
from vitfit.task import task_name_for
from vitfit.training.recipe import DEFAULT_TIME, Recipe
from vitfit.workflows.gate import BASELINE, model_to_replace, run_gate
from vitfit.workflows.inherited import RecipeOptions, given_policy, inherited_policy, under_policy
from vitfit.workflows.loaded_model import histories_of, load_for_evaluation
from vitfit.workflows.opening import LARGER_ENCODER, as_bundle, encoder_for, open_pipeline, resolved


@dataclass(frozen=True)
class FitResult:
    path: Path
    baseline: str | None
    verdict: Verdict
    report: Report

    @property
    def passed(self) -> bool:
        return self.verdict.passed


class FitOptions(options.PolicyOptions, RecipeOptions):
    """Both groups, since a function can take only one."""


@options.command
def fit(
    model: options.Encoder,
    data: options.Data,
    output: options.Output,
    *,
    size: options.Size = None,
    crop: options.Crop = None,
    test: Annotated[
        str | Path | None, Option("Test data. If not given, some is held out.", "DATA")
    ] = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    marks: options.Marks = None,
    normal: options.Normal = None,
    time: options.Time = DEFAULT_TIME,
    max_drop: options.MaxDrop = None,
    against: Annotated[
        str | Path | None, Option("The model that this one is to replace.", "MODEL|live", typed=str)
    ] = None,
    registry: options.Registry = DEFAULT_REGISTRY,
    compare: Annotated[
        str | Path | None,
        Option("Train this too, such as a CNN.", "MODEL", typed=str, panel="Report"),
    ] = None,
    learning_curve: Annotated[bool, Option("Train on fewer labels too.", panel="Report")] = False,
    note: Annotated[str | None, Option("A remark on the data.", panel="Report")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    **choices: Unpack[FitOptions],
) -> FitResult:
    """Transfer, train, optimise, gate and report, all within `time`.

    The bundle is written whatever the verdict. `note` is a remark on the data, for the report.
    """
    deadline = Deadline.after(time)
    given = given_policy(choices)
    recipe = Recipe(**options.members(RecipeOptions, choices), seed=seed)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError("fit times a model, so it runs alone: use torchrun with vitfit train")
    check_drop(max_drop)
    recipe = recipe if max_drop is None else replace(recipe, max_drop=max_drop)
    any_encoder, model, output = model == "auto", encoder_for(model), Path(output)
    bundle.check_destination(
        output, overwrite=overwrite, inputs=(model, data, test, against, compare)
    )
    start, baseline = resolved(model, size), model_to_replace(against, registry)
    origin, compared = as_bundle(start), resolved(compare) if compare else None
    splits = prepare_splits(
        data,
        test=test,
        group=group,
        no_group=no_group,
        marks=marks,
        normal=normal,
        seed=seed,
        hold_out_test=True,
        histories=histories_of(origin, baseline, compared),
    )
    assert splits.test is not None, "a test part is held out if none is given"
    check_slices(splits.test, given.slices)
    remembered = inherited_policy(origin, splits)
    policy = given.over(remembered)
    recipe = under_policy(recipe, policy, origin, splits)

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.models.loading import load_model
    from vitfit.report.write import write_report
    from vitfit.runtimes.onnx.build import check_exportable
    from vitfit.training.run_state import model_digest
    from vitfit.workflows.experiment import open_experiment
    from vitfit.workflows.fit import ALTERNATIVES, FitRun, FittedModel
    from vitfit.workflows.fit_schedule import schedule_fit
    from vitfit.workflows.windows import plan_windows

    source, rival = load_model(start), load_model(compared) if compared else None
    check_exportable(source.module)
    if baseline:
        old, task = open_pipeline(baseline).contract, task_name_for(splits.train)
        match_classes(splits.train, old.labels)
        if old.task != task:
            raise InputError(
                f"{against} has the task {old.task} and {data} is for {task}, so the new model "
                "could not replace it: leave out --against"
            )
    settings = (size, crop, policy, max_drop, against, learning_curve, device)
    with open_experiment(
        output,
        splits,
        recipe,
        identity=(origin, model_digest(source), model_digest(rival), settings),
        device=device,
        resume=resume,
        overwrite=overwrite,
    ) as experiment:
        # A model that is trained again keeps its size, and is its own baseline.
        retrains = experiment.retrains(source)
        baseline = baseline or (origin if retrains else None)
        plan, free = None, size in (None, "auto")
        if free and not (crop or compare or learning_curve):
            # Training, the optimiser and calibration read the one; scoring and painting the other.
            frames = (
                3 * min(len(splits.validation), 100) + len(splits.test) + min(len(splits.test), 200)
            )
            budget_ms = policy.max_latency_ms
            plan = plan_windows(
                experiment, source, deadline, frames_read=frames, budget_ms=budget_ms
            )
        if any_encoder and not plan and policy.max_latency_ms is None:
            source = experiment.choose_encoder(source, LARGER_ENCODER, deadline)
            model = source.history[0].source or model
        keeps_size = retrains and not source.contract.windows
        wanted = size or (None if keeps_size else "auto")
        sizes = (
            [plan.model.contract.size]
            if plan
            else experiment.sizes_for(source, wanted, crop, deadline)
        )
        agenda, timing_seconds = schedule_fit(
            experiment,
            source,
            sizes,
            deadline,
            windows=plan,
            budget_ms=policy.max_latency_ms,
            trains_baseline=baseline is None,
            compares=rival is not None,
            learning_curve=learning_curve,
        )

        # Train, and make every choice on validation data.
        run = FitRun(experiment, source, agenda, policy, max_drop, device)
        chosen_size, size_trials = experiment.choose_size(source, sizes, crop, agenda.start("size"))
        if plan:
            best, own_baseline = run.train_windows(plan, with_baseline=baseline is None)
            others = list[FittedModel]()
        else:
            best, others = run.within_budget(run.train("model", chosen_size, crop))
            own_baseline = None if baseline else run.baseline_for(best)
        if free and own_baseline and run.favours(own_baseline, best):
            best, others, own_baseline = own_baseline, [best, *others], None
        trained_rival = run.train_rival(rival, best) if rival else None
        curves = []
        if learning_curve:
            curves.append(run.learning_curve("curve", model, source, best.trained, best))
        if learning_curve and rival and trained_rival:
            curves.append(run.learning_curve("compared curve", compare, rival, trained_rival, best))

        # Write the bundles, then score each on the test data, for the first and only time.
        with bundle.staged_bundle(output, overwrite=overwrite) as folder:
            old_name = str(against or model) if baseline else None
            if own_baseline:
                baseline, old_name = own_baseline.save(folder / BASELINE), str(output / BASELINE)
            saved = {each.title: each.save(folder / ALTERNATIVES / each.name) for each in others}
            if trained_rival:
                saved[str(compare)] = run.save_rival(
                    trained_rival, folder / ALTERNATIVES / "compared"
                )
            log.info("scoring the test data")
            # Wherever it trained, the file that is served runs on the CPU.
            load = partial(load_for_evaluation, device="cpu")
            gated = run_gate(
                load(best.save(folder), name=output),
                load(baseline, name=old_name) if baseline else None,
                splits.test,
                policy,
                remembered=remembered if origin else policy,
                replaces=against is not None,
                no_group=no_group,
                timing_seconds=timing_seconds,
                gate_baseline=own_baseline is not None,
            )
            assert gated.assessment, "a trained model shares its classes with its baseline"
            report = Report(
                title=f"{model} at {best.contract.reading}",
                evidence=gated.assessment.illustrated(gated.verdict),
                alternatives=tuple(
                    gated.assessment.timed_alternative(load(other, name=name), timing_seconds / 2)
                    for name, other in saved.items()
                ),
                data=experiment.summary(note),
                size_trials=size_trials,
                stages=best.trained.stages,
                learning_curves=tuple(curves),
                optimisation=best.served.optimisation,
                notes=tuple(run.notes),
            )
            write_report(folder, report)
    return FitResult(output, old_name, gated.verdict, report)
