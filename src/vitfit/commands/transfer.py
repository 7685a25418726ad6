"""`transfer`: a model at another size, patch, channels or classes."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Unpack

from vitfit import bundle, options, units
from vitfit.bundle import Bundle
from vitfit.contract import ChannelOrder, Contract, Convention
from vitfit.data.survey import survey
from vitfit.errors import InputError
from vitfit.geometry import SizeLike, parse_size
from vitfit.images.files import find_images
from vitfit.options import Option, Paths
from vitfit.release.policy import Policy
from vitfit.release.verdicts import remembered_policy
from vitfit.workflows.checks import check_model
from vitfit.workflows.described import BareWeights, Names, class_names, description_of
from vitfit.workflows.inherited import with_policy
from vitfit.workflows.opening import as_bundle

if TYPE_CHECKING:
    from vitfit.adaptation.repair import Findings


@dataclass(frozen=True)
class Transfer:
    bundle: Bundle
    source: Contract
    findings: "Findings | None"
    """None if no images were given, which leaves the result unchecked."""
    notes: list[str]


@options.command
def transfer(
    model: options.Model,
    output: options.Output,
    *,
    size: Annotated[SizeLike | None, Option("The new size, such as 640x256 or 384.", "HxW")] = None,
    images: Annotated[
        Paths | None,
        Option(
            "Unlabelled images on which to measure and repair: files or folders.",
            "IMAGES",
            several=True,
        ),
    ] = None,
    patch: Annotated[SizeLike | None, Option("A new patch size.", "P")] = None,
    channels: Annotated[int | None, Option("1 for grey, 4 or more for bands.", "N")] = None,
    channel_order: Annotated[ChannelOrder | None, Option("What the channels are.")] = None,
    labels: Annotated[
        Names | None, Option("New classes. Known ones keep their rows.", "A,B|FILE.txt", typed=str)
    ] = None,
    method: Annotated[
        Literal["auto", Convention],
        Option("A library's name gives exactly its resize, and no repair."),
    ] = "auto",
    crop: options.Crop = None,
    steps: Annotated[
        int | None, Option("More or less repair than the default.", "N", least=0)
    ] = None,
    time: Annotated[
        str | float | None, Option("Cut the repair short to fit, such as 2m.", "DURATION")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    **described: Unpack[BareWeights],
) -> Transfer:
    """Write a bundle. With `images`, measure what the change cost, and repair it.

    `mean` and `std` describe weights that state no normalisation; otherwise they are a new one.
    """
    size, patch = (None if each is None else parse_size(each) for each in (size, patch))
    classes = None if labels is None else class_names(labels, "--labels")
    seconds = None if time is None else units.seconds(time)
    if (steps is not None or seconds) and (not images or method != "auto"):
        raise InputError(
            "--steps and --time bound the repair, which needs --images and no --method"
        )
    check_model(model, None if described["arch"] else size, patch)
    paths = find_images(images) if images else []
    bundle.check_destination(output, overwrite=overwrite, inputs=[model, *paths])
    found, origin = survey(paths), as_bundle(model)
    description = description_of(described)

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.adaptation.channels import with_channels
    from vitfit.adaptation.classes import with_classes
    from vitfit.adaptation.repair import findings_of
    from vitfit.models.devices import torch_device
    from vitfit.models.loading import load_model
    from vitfit.runtimes.saving import save_bundle
    from vitfit.training.record import having_seen
    from vitfit.workflows.transfer import adapt, advice

    torch_device(device)
    loaded = load_model(origin or model, description)
    if loaded.contract.windows and (size or patch or crop or paths):
        raise InputError(f"{model} reads windows, so it takes images of any size as it is")
    normalisation = description.other_than(loaded.contract)
    source = with_channels(loaded, channels=channels, order=channel_order, **normalisation)
    if channels or channel_order:
        source = source.looking(None)  # A first look reads the channels that it was trained on.
    adapted = adapt(
        source,
        size or source.contract.size,
        paths,
        patch=patch,
        method=method,
        crop=crop,
        steps=steps,
        seconds=seconds,
        seed=seed,
        device=device,
    )
    findings = findings_of(adapted) if paths else None
    if paths:
        adapted = replace(adapted, attachments=having_seen(adapted, found.fingerprints))
    if origin and (policy := remembered_policy(origin)) != Policy():
        adapted = with_policy(adapted, policy)
    if classes:
        adapted = with_classes(adapted, classes)
    notes = advice(loaded, adapted, found.sizes, crop_chosen=crop is not None)
    if (Path(model) / bundle.GRAPH).is_file():
        notes.append("The source's serving graph does not carry over: run vitfit optimize again.")
    with bundle.staged_bundle(output, overwrite=overwrite) as folder:
        save_bundle(adapted, folder)
    return Transfer(bundle.open_bundle(output), loaded.contract, findings, notes)
