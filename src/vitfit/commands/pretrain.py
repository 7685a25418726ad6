"""`pretrain`: adapt a model to unlabelled images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from vitfit import bundle, options
from vitfit.data.survey import survey
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.geometry import SizeLike, parse_size
from vitfit.images.files import find_images
from vitfit.images.framing import crop_to_learn_with, orientation_note
from vitfit.images.samples import shared_range
from vitfit.options import Option
from vitfit.progress import log
from vitfit.training.recipe import DEFAULT_TIME, Method, Recipe
from vitfit.workflows.checks import check_model

_FEWEST_IMAGES = 8
_WRITING_SECONDS = 5


@dataclass(frozen=True)
class PretrainResult:
    path: Path
    steps: int
    first_loss: float
    last_loss: float
    """The means of the first and the last tenth of the steps."""
    stopped: str | None
    """Why the run ended early, if it did. The last healthy model is the one written."""
    reconstructions: Path | None


@options.command
def pretrain(
    model: options.Model,
    images: options.Images,
    output: options.Output,
    *,
    method: Annotated[
        Method, Option("mae redraws hidden patches; dino matches crops of one image.")
    ],
    size: Annotated[
        SizeLike | None, Option("Height x width, or one number for a square.", "HxW")
    ] = None,
    crop: options.Crop = None,
    time: options.Time = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> PretrainResult:
    """Write a backbone for `train`. Without `time` or `steps`, it takes at most ten minutes."""
    deadline = Deadline.after(DEFAULT_TIME if time is None and steps is None else time)
    recipe = Recipe(steps=steps, batch_size=batch_size, seed=seed)
    wanted = None if size is None else parse_size(size)
    check_model(model, wanted)
    paths = find_images(images)
    bundle.check_destination(output, overwrite=overwrite, inputs=[model, *paths])
    if len(paths) < _FEWEST_IMAGES:
        raise InputError(f"{len(paths)} images are too few to pretrain on: give some hundreds")
    found = survey(paths)
    if wanted and (note := orientation_note(found.sizes, wanted)):
        log.warning("%s", note)

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.adaptation.resize import resize
    from vitfit.models.loading import load_model
    from vitfit.runtimes.saving import save_bundle
    from vitfit.training.distributed import Distributed
    from vitfit.training.pretraining import adapt_to_images
    from vitfit.training.record import having_seen
    from vitfit.training.run_state import model_digest, open_run_state

    source, distributed = load_model(model), Distributed(device)
    wanted = wanted or source.contract.size
    framed = resize(source, wanted, crop=crop or crop_to_learn_with(source.contract, found.sizes))
    framed = framed.without_windows().on_scale(shared_range(found.ranges))
    contents = found.fingerprints.records["digest"].tolist()
    identity = (model_digest(source), contents, method, framed.contract, recipe)
    with open_run_state(
        Path(output), identity, distributed, resume=resume, overwrite=overwrite
    ) as run_state:
        result = adapt_to_images(
            framed,
            paths,
            method,
            steps=steps,
            batch_size=batch_size or 8,
            seed=seed,
            deadline=deadline.sooner(_WRITING_SECONDS),
            run_state=run_state,
        )

        def write() -> None:
            attachments = having_seen(result.model, found.fingerprints)
            with bundle.staged_bundle(output, overwrite=overwrite) as folder:
                save_bundle(replace(result.model, attachments=attachments), folder)
                if result.reconstructions:
                    result.reconstructions.save(folder / bundle.RECONSTRUCTIONS)

        distributed.lead(write)
    losses, tenth = result.run.losses, max(result.run.steps // 10, 1)
    return PretrainResult(
        Path(output),
        result.run.steps,
        sum(losses[:tenth]) / tenth,
        sum(losses[-tenth:]) / tenth,
        result.run.stopped,
        Path(output) / bundle.RECONSTRUCTIONS if result.reconstructions else None,
    )
