"""`optimize`: build the fastest serving file that keeps a model's accuracy."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from vitfit import bundle, options
from vitfit.compression.config import (
    DEFAULT_DROP,
    Candidate,
    Optimisation,
    SearchConfig,
    check_drop,
)
from vitfit.data.attributes import absent_slices, check_slices
from vitfit.data.dataset import Dataset
from vitfit.data.leaks.duplicates import Fingerprints
from vitfit.data.split_record import SPLIT
from vitfit.data.splits import prepare_splits
from vitfit.data.survey import survey
from vitfit.deadline import Deadline
from vitfit.errors import InputError
from vitfit.images.files import find_images
from vitfit.options import Option, Paths, listed
from vitfit.release.policy import Policy, read_policy
from vitfit.release.verdicts import remembered_policy
from vitfit.report.records import Report
from vitfit.training.recipe import DEFAULT_TIME
from vitfit.workflows.inherited import with_policy
from vitfit.workflows.loaded_model import histories_of
from vitfit.workflows.opening import as_bundle, resolved

_FEWEST_IMAGES = 8
_FEWEST_PASSES = 50
"""To export a model, and to score and time it once."""
_WRITING_SECONDS = 3


@dataclass(frozen=True)
class OptimizeResult:
    path: Path
    met: bool
    """False if no candidate met the latency budget. The nearest is written all the same."""
    chosen: Candidate
    speedup: float
    """Against the same model in float on ONNX Runtime, from file to label."""
    optimisation: Optimisation


@options.command
def optimize(
    model: options.Model,
    output: options.Output,
    *,
    images: Annotated[
        Paths | None, Option("Unlabelled images. Repeat for more.", "IMAGES", several=True)
    ] = None,
    data: Annotated[
        str | Path | None, Option("Labelled images, instead of --images.", "DATA")
    ] = None,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    marks: options.Marks = None,
    slice: options.Slices = (),
    max_drop: options.MaxDrop = None,
    max_latency: options.MaxLatency = None,
    time: options.Time = DEFAULT_TIME,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
) -> OptimizeResult:
    """Write `model` with the fastest graph that loses at most `max_drop` points (default 1).

    With `max_latency`, the most accurate graph within that budget. `device` is where
    self-distillation trains; the graph is scored and timed on the CPU, which serves it.
    """
    deadline = Deadline.after(time)
    wanted = tuple(listed(slice))
    given = read_policy(flags={"max_latency": max_latency, "slices": wanted})
    check_drop(max_drop)
    if (images is None) == (data is None):
        raise InputError("give either --images (no labels needed) or --data, to judge by")
    start = resolved(model)
    bundle.check_destination(output, overwrite=overwrite, inputs=(model, data))
    origin = as_bundle(start)
    policy = given.over(remembered_policy(origin) if origin else Policy())
    budget_ms, attachments = policy.max_latency_ms, {}
    learn_from: Dataset | list[Path]
    held_out: Dataset | list[Path]
    if data is not None:
        splits = prepare_splits(
            data,
            group=group,
            no_group=no_group,
            marks=marks,
            normal=origin.contract.normal if origin else None,
            seed=seed,
            hold_out_test=False,
            histories=histories_of(origin),
        )
        check_slices(splits.validation, wanted)
        learn_from, held_out, seen = splits.train, splits.validation, splits.seen
        absent = absent_slices(splits.validation, policy.slices)
        wanted = tuple(name for name in policy.slices if name not in absent)
        attachments[SPLIT] = splits.record.model_dump_json().encode()
    else:
        learn_from, held_out, seen = _split_unlabelled(images or (), seed)
    config = SearchConfig(
        learn_from=learn_from,
        held_out=held_out,
        slices=wanted,
        max_drop=DEFAULT_DROP if max_drop is None and given.max_latency_ms is None else max_drop,
        max_latency_ms=budget_ms,
        min_recall=policy.min_recall,
        seed=seed,
        device=device,
    )

    # Bad input has been refused by now, without the wait for torch.
    from vitfit.models.devices import torch_device
    from vitfit.models.loading import load_model
    from vitfit.report.write import write_report
    from vitfit.runtimes.onnx.build import check_exportable
    from vitfit.runtimes.saving import save_bundle
    from vitfit.training.distributed import Distributed
    from vitfit.training.examples import Examples
    from vitfit.training.record import having_seen
    from vitfit.workflows.optimize import optimised

    torch_device(device)
    source = load_model(start)
    if source.head != "none" or data is not None:
        bundle.check_can_predict(str(model), source.head, source.head_trained)
    check_exportable(source.module)
    source = with_policy(
        replace(source, attachments=having_seen(source, seen) | attachments), policy
    )
    deadline = deadline.sooner(_WRITING_SECONDS)
    with bundle.staged_bundle(output, overwrite=overwrite) as folder:
        each = Examples(held_out, source.contract, folder).seconds_each(
            source.module, Distributed("cpu")
        )
        deadline.require(2 + _FEWEST_PASSES * each, "optimise this model")
        result = optimised(source, config, deadline, folder)
        save_bundle(result.model, folder, {bundle.GRAPH: result.graph})
        write_report(folder, Report(title=f"{model}, optimised", optimisation=result.optimisation))
    chosen = result.chosen
    speedup = result.optimisation.candidates[0].latency_ms / chosen.latency_ms
    return OptimizeResult(Path(output), not chosen.rejected, chosen, speedup, result.optimisation)


def _split_unlabelled(images: Paths, seed: int) -> tuple[list[Path], list[Path], Fingerprints]:
    """Two thirds to learn from, a third to judge on, and the fingerprints of all."""
    paths = find_images(images)
    if len(paths) < _FEWEST_IMAGES:
        raise InputError(
            f"{len(paths)} images are too few to judge a faster model on: give at least "
            f"{_FEWEST_IMAGES}, and a few hundred for a good estimate"
        )
    shuffled = [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]
    held = len(paths) // 3
    return shuffled[held:], shuffled[:held], survey(paths).fingerprints
