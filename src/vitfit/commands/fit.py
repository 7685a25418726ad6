"""`fit`: the whole job, from a pretrained model and labelled images to a verdict."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vitfit import bundle, staging
from vitfit.contract import Crop
from vitfit.data.attributes import check_slices
from vitfit.data.splits import prepare_splits
from vitfit.deadline import Deadline
from vitfit.geometry import SizeLike
from vitfit.release.policy import read_policy
from vitfit.runtime import Device
from vitfit.training.recipe import Augment, Head, Recipe, Unfreeze
from vitfit.workflows.checks import check_model
from vitfit.workflows.fit_request import FitRequest, FitResult, check_fit
from vitfit.workflows.gate import model_to_replace
from vitfit.workflows.inherited import inherited_policy, under_policy
from vitfit.workflows.loaded_model import histories_of
from vitfit.workflows.opening import as_bundle


@staging.one_run()
def fit(
    model: str | Path,
    data: str | Path,
    output: str | Path,
    *,
    size: SizeLike | None = None,
    crop: Crop | None = None,
    test: str | Path | None = None,
    group: str | None = None,
    no_group: bool = False,
    slice: str | Iterable[str] = (),
    time: str | float = "10m",
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    max_drop: float | None = None,
    margin: float | None = None,
    min_recall: Mapping[str, float] | None = None,
    against: str | Path | None = None,
    registry: str | Path = "registry",
    compare: str | Path | None = None,
    learning_curve: bool = False,
    head: Head = "auto",
    blocks: int | None = None,
    unfreeze: Unfreeze = "all",
    augment: Augment = "auto",
    steps: int | None = None,
    note: str | None = None,
    seed: int = 0,
    device: Device = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> FitResult:
    """Transfer, train, optimise, gate and report, all within `time`.

    The bundle is written whatever the verdict. `note` is a remark on the data, for the report.
    """
    deadline = Deadline.after(time)
    given = read_policy(
        flags={
            "margin": margin,
            "max_latency": max_latency,
            "max_memory": max_memory,
            "min_recall": min_recall,
            "slices": (slice,) if isinstance(slice, str) else tuple(slice),
        }
    )
    recipe = Recipe(
        head=head,
        blocks=blocks,
        unfreeze=unfreeze,
        augment=augment,
        steps=steps,
        seed=seed,
    )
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
