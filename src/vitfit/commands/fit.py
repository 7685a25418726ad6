"""`fit`: the whole job, from a pretrained model and labelled images to a verdict."""

from pathlib import Path
from typing import Annotated, Unpack

from vitfit import bundle, options
from vitfit.data.attributes import check_slices
from vitfit.data.splits import prepare_splits
from vitfit.deadline import Deadline
from vitfit.options import Option
from vitfit.release.registry import DEFAULT_REGISTRY
from vitfit.training.recipe import DEFAULT_TIME, Recipe
from vitfit.workflows.checks import check_model
from vitfit.workflows.fit_request import FitRequest, FitResult, check_fit
from vitfit.workflows.gate import model_to_replace
from vitfit.workflows.inherited import RecipeOptions, given_policy, inherited_policy, under_policy
from vitfit.workflows.loaded_model import histories_of
from vitfit.workflows.opening import as_bundle


class FitOptions(options.PolicyOptions, RecipeOptions):
    """Both groups, since a function can take only one."""


@options.command
def fit(
    model: options.Model,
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
    check_fit(size, max_drop)
    bundle.check_destination(
        output, overwrite=overwrite, inputs=(model, data, test, against, compare)
    )
    baseline = model_to_replace(against, registry)
    check_model(model, None if size == "auto" else size)
    check_model(baseline)
    check_model(compare)
    origin = as_bundle(model)
    splits = prepare_splits(
        data,
        test=test,
        group=group,
        no_group=no_group,
        seed=seed,
        hold_out_test=True,
        histories=histories_of(origin, baseline, compare),
    )
    assert splits.test is not None, "a test part is held out if none is given"
    check_slices(splits.test, given.slices)
    remembered = inherited_policy(origin, splits)
    policy = given.over(remembered)
    request = FitRequest(
        model=str(model),
        origin=origin,
        remembered=remembered if origin else policy,
        no_group=no_group,
        output=Path(output),
        size=size,
        crop=crop,
        policy=policy,
        recipe=under_policy(recipe, policy, origin, splits),
        max_drop=max_drop,
        against=against,
        compare=compare,
        learning_curve=learning_curve,
        note=note,
        device=device,
    )

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.workflows.fit import run_fit

    return run_fit(request, splits, baseline, deadline, resume=resume, overwrite=overwrite)
