"""`demo`: the real `fit`, on receipts that are drawn for the purpose."""

from pathlib import Path

from vitfit import bundle, options, staging
from vitfit.commands.fit import FitResult, fit
from vitfit.deadline import Deadline
from vitfit.progress import log
from vitfit.workflows.drawn_receipts import draw_receipts
from vitfit.workflows.opening import SMALL_ENCODER

NOTE = "These receipts, their defects and their cameras are all drawn. None is a photo."
_MARKER = "DRAWN.txt"


@options.command
def demo(
    output: options.Output = "vitfit-demo",
    *,
    model: str | Path = SMALL_ENCODER,
    time: options.Time = "4m",
    device: options.Device = "auto",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> FitResult:
    """Draw receipts into OUTPUT/receipts, and fit a model to them in OUTPUT/model."""
    receipts, fitted = Path(output) / "receipts", Path(output) / "model"
    Deadline.after(time)
    with staging.one_run():  # The fit reserves it for itself.
        bundle.check_destination(fitted, overwrite=overwrite, inputs=[model])
    staging.reserve(receipts, overwrite=True, marker=_MARKER)
    from vitfit.models.loading import load_model

    load_model(model)  # A slow download should not use up the fit's time.
    log.info(NOTE)
    # They come out the same every time, so drawing over an earlier set loses nothing.
    with staging.staged(receipts, overwrite=True, marker=_MARKER) as folder:
        drawn = draw_receipts(folder)
        (folder / _MARKER).write_text(f"{NOTE}\n")
    return fit(
        model,
        receipts / drawn.train.name,
        fitted,
        test=receipts / drawn.test.name,
        size="512x208",
        group="receipt",
        slice=("camera", "defect_size"),
        time=time,
        note=NOTE,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
