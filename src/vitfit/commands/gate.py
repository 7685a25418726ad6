"""`gate`: may this model take the place of that one?"""

from pathlib import Path
from typing import Annotated, Unpack

from vitfit import options
from vitfit.data.attributes import check_slice_names
from vitfit.errors import InputError
from vitfit.options import Option
from vitfit.progress import log
from vitfit.release.policy import Policy
from vitfit.release.registry import DEFAULT_REGISTRY
from vitfit.release.verdicts import remembered_policy
from vitfit.report.records import Report, as_text
from vitfit.report.write import check_report_folder, publish_report
from vitfit.workflows.evaluation_set import read_test_data
from vitfit.workflows.gate import BASELINE, GateResult, model_to_replace, run_gate
from vitfit.workflows.inherited import given_policy
from vitfit.workflows.loaded_model import load_for_evaluation
from vitfit.workflows.opening import as_bundle, resolved


@options.command
def gate(
    model: options.Model,
    against: Annotated[
        str | Path | None,
        Option("The model to replace. Leave out for a first release.", "MODEL|live", typed=str),
    ] = None,
    data: Annotated[str | Path | None, Option(options.DATA, "DATA", required=True)] = None,
    *,
    group: options.Group = None,
    no_group: options.NoGroup = False,
    marks: options.Marks = None,
    held_out: options.HeldOut = False,
    policy: Annotated[
        str | Path | None, Option("Rules in TOML. Flags take their keys' place.", "FILE")
    ] = None,
    registry: options.Registry = DEFAULT_REGISTRY,
    device: options.Device = "auto",
    report: options.Report = None,
    overwrite: options.Overwrite = False,
    **demands: Unpack[options.PolicyOptions],
) -> GateResult:
    """Judge `model` as a first release, or against another model or "live", and store the verdict.

    The policy that the bundle remembers applies. A key of the `policy` file takes the place of the
    same demand there, and an argument that is given takes the place of that key.
    """
    if data is None:
        raise InputError("the gate needs test images: give --data")
    given = given_policy(demands, policy)
    if report:
        check_report_folder(report, overwrite=overwrite)
    candidate, baseline = resolved(model), model_to_replace(against, registry)
    origin = as_bundle(candidate)
    if baseline is None and origin:
        baseline = as_bundle(origin.path / BASELINE)
    dataset = read_test_data(
        data, [candidate, baseline], group=group, no_group=no_group, marks=marks, held_out=held_out
    )
    check_slice_names(dataset, given.slices)
    remembered = remembered_policy(origin) if origin else Policy()
    old_name = None if against == "live" else against
    result = run_gate(
        load_for_evaluation(candidate, device, to_predict=False),
        load_for_evaluation(baseline, device, name=old_name) if baseline else None,
        dataset,
        given.over(remembered),
        remembered=remembered,
        replaces=against is not None,
        no_group=no_group,
    )
    if report and result.assessment:
        title = f"{model} against {against}" if against else f"{model} on {Path(data).name}"
        page = Report(title=as_text(title), evidence=result.assessment.illustrated(result.verdict))
        publish_report(report, page, overwrite=overwrite)
    elif report:
        log.warning("%s was not scored, so there is no report", model)
    return result
