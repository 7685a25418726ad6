"""`gate`: may this model take the place of that one?"""

from collections.abc import Iterable, Mapping
from pathlib import Path

from vitfit import staging
from vitfit.data.attributes import check_slice_names
from vitfit.errors import InputError
from vitfit.progress import log
from vitfit.release.policy import Policy, read_policy
from vitfit.release.verdicts import remembered_policy
from vitfit.report.records import Report, as_text
from vitfit.report.write import check_report_folder, publish_report
from vitfit.runtime import Device
from vitfit.workflows.evaluation_set import (
    read_test_data,
)
from vitfit.workflows.gate import BASELINE, GateResult, model_to_replace, run_gate
from vitfit.workflows.opening import as_bundle


@staging.one_run()
def gate(
    model: str | Path,
    against: str | Path | None = None,
    data: str | Path | None = None,
    *,
    group: str | None = None,
    no_group: bool = False,
    held_out: bool = False,
    slice: str | Iterable[str] = (),
    margin: float | None = None,
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    min_recall: Mapping[str, float] | None = None,
    policy: str | Path | None = None,
    registry: str | Path = "registry",
    device: Device = "auto",
    report: str | Path | None = None,
    overwrite: bool = False,
) -> GateResult:
    """Judge `model` as a first release, or against another model or "live", and store the verdict.

    The policy that the bundle remembers applies. A key of the `policy` file takes the place of the
    same demand there, and an argument that is given takes the place of that key.
    """
    if data is None:
        raise InputError("the gate needs test images: give --data")
    flags = {
        "margin": margin,
        "max_latency": max_latency,
        "max_memory": max_memory,
        "min_recall": min_recall,
        "slices": ((slice,) if isinstance(slice, str) else tuple(slice)) or None,
    }
    given = read_policy(policy, flags)
    if report:
        check_report_folder(report, overwrite=overwrite)
    candidate = as_bundle(model)
    baseline = model_to_replace(against, registry)
    if baseline is None and candidate:
        baseline = as_bundle(candidate.path / BASELINE)
    dataset = read_test_data(
        data, [candidate, baseline], group=group, no_group=no_group, held_out=held_out
    )
    check_slice_names(dataset, given.slices)
    remembered = remembered_policy(candidate) if candidate else Policy()
    result = run_gate(
        candidate or model,
        baseline,
        dataset,
        given.over(remembered),
        remembered=remembered,
        replaces=against is not None,
        no_group=no_group,
        device=device,
    )
    if report and result.assessment:
        title = f"{model} against {against}" if against else f"{model} on {Path(data).name}"
        page = Report(title=as_text(title), evidence=result.illustrated())
        publish_report(report, page, overwrite=overwrite)
    elif report:
        log.warning("%s was not scored, so there is no report", model)
    return result
