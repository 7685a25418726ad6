"""The bundle: a folder with a model, its contract, its history and checksums of its files."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, JsonValue, StringConstraints

from vitfit import staging, stamps
from vitfit.contract import NORMAL_NAMES, Contract, Record
from vitfit.errors import InputError
from vitfit.geometry import Grid, Size

FORMAT_VERSION = 2
MANIFEST = "vitfit.json"
WEIGHTS = "model.safetensors"
CONFIG = "config.json"
GRAPH = "model.onnx"
FIRST_LOOK = "first_look.onnx"
VERDICTS = "verdicts"
REPORTS = ("report.html", "report.json")
REPORT_CHECKSUMS = "report.sha256"
RECONSTRUCTIONS = "reconstructions.png"

# The manifest's last member is the checksum of all the bytes before that member.
_SIGNED = re.compile(rb'(.*),\n "checksum": "([0-9a-f]{64})"\n}\n', re.DOTALL)
# What a bundle holds, for when its manifest is too damaged to say.
_USUAL_FILES = re.compile(
    r"model\.(safetensors|onnx)|(config|policy|split|fixed_image(_onnx|_before)?)\.json"
    r"|(trained_on|familiarity(_onnx)?)\.npz|first_look\.onnx"
)
_VERDICT = re.compile(r"\d{8}T\d{6}\.\d{6}Z\.(json|md)")
_VERDICT_SUMMARY = re.compile(rb"### vitfit gate.*\n(([|#-].*|\r)?\n)*")

Fate = Literal["copied", "resampled", "adapted", "initialised", "trained", "dropped"]
HeadKind = Literal["none", "plain", "patch"]
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")]
"""A plain name, which cannot lead out of the bundle."""


class Step(Record):
    """One step of the making of a bundle."""

    action: str
    at: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    source: str | None = None
    revision: str | None = None
    old_grid: Grid | None = None
    new_grid: Grid | None = None
    old_patch: Size | None = None
    new_patch: Size | None = None
    position_revision: str | None = None
    tensors: dict[str, Fate] = {}
    details: dict[str, JsonValue] = {}


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    contract: Contract
    head: HeadKind
    head_trained: bool
    history: tuple[Step, ...] = ()
    checksums: dict[FileName, str] = {}


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    digest: str
    """The manifest's checksum. It names exactly these bytes, as the manifest holds the others."""

    @property
    def contract(self) -> Contract:
        return self.manifest.contract

    @property
    def graph(self) -> Path | None:
        """The serving graph, if one has been built."""
        return self.path / GRAPH if GRAPH in self.manifest.checksums else None

    @property
    def compression(self) -> Mapping[str, JsonValue]:
        """How the serving graph was made faster, as the step that built it recorded."""
        built = [step.details for step in self.manifest.history if step.action == "optimize"]
        return built[-1] if self.graph and built else {}

    def read(self, name: str) -> bytes:
        """The very bytes that the manifest vouches for, even if the folder has changed since."""
        if name not in self.manifest.checksums:
            raise InputError(f"{self.path} was written without {name}")
        file = self.path / name
        if (
            not file.is_file()
            or _sha256(content := file.read_bytes()) != self.manifest.checksums[name]
        ):
            raise _damaged(file)
        return content


def is_bundle(path: str | Path) -> bool:
    """Whether `path` holds a manifest, once an overwrite that was cut short has been undone."""
    if not Path(path).exists():
        staging.recover(Path(path).resolve())
    return (Path(path) / MANIFEST).is_file()


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def open_bundle(path: str | Path) -> Bundle:
    """Read a bundle's manifest and check every file against it."""
    with opening_bundle(path) as bundle:
        return bundle


@contextmanager
def opening_bundle(path: str | Path) -> Iterator[Bundle]:
    """Like `open_bundle`, but files are checked while the block runs, and refused at its end."""
    path = Path(path)
    if not is_bundle(path):
        cause = f"it has no {MANIFEST}" if path.is_dir() else "there is no such folder"
        raise InputError(f"{path} is not a bundle ({cause}): make one with vitfit fit")
    content = (path / MANIFEST).read_bytes()
    manifest = _parse_manifest(content, path)
    _check_reports(path)
    with ThreadPoolExecutor(2) as pool:
        checks = [
            pool.submit(_check_file, path / name, expected)
            for name, expected in manifest.checksums.items()
        ]
        yield Bundle(path, manifest, _sha256(content))
        for check in checks:
            check.result()


def check_can_predict(name: str | Path, head: HeadKind, head_trained: bool) -> None:
    if head == "none":
        raise InputError(f"{name} is a backbone, with no classes: give it some with vitfit train")
    if not head_trained:
        raise InputError(f"{name} has a head that was never trained: run vitfit train on it")


def check_destination(
    destination: str | Path, *, overwrite: bool, inputs: staging.Inputs = ()
) -> None:
    """Refuse, before any long work, a place where a bundle may not be written, or reserve it."""
    staging.reserve(
        Path(destination), overwrite=overwrite, marker=MANIFEST, written=_written, inputs=inputs
    )


@contextmanager
def staged_bundle(destination: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder that becomes `destination` when the block succeeds."""
    with staging.staged(
        Path(destination), overwrite=overwrite, marker=MANIFEST, written=_written
    ) as folder:
        yield folder
        if lines := _report_checksums(folder, (*REPORTS, RECONSTRUCTIONS)):
            (folder / REPORT_CHECKSUMS).write_bytes(b"".join(lines))


def write_bundle(folder: Path, manifest: Manifest, files: Mapping[str, bytes]) -> Bundle:
    """Write `files`, and a manifest with their checksums, into a staged folder.

    The report and the verdicts come later. They quote the bundle's digest, so they cannot be in it.
    """
    manifest = manifest.changed(checksums={name: _sha256(files[name]) for name in sorted(files)})
    for name, content in files.items():
        (folder / name).write_bytes(content)
    body = manifest.model_dump_json(indent=1).removesuffix("\n}").encode()
    signed = body + f',\n "checksum": "{_sha256(body)}"\n}}\n'.encode()
    (folder / MANIFEST).write_bytes(signed)
    return Bundle(folder, manifest, _sha256(signed))


def copy_bundle(bundle: Bundle, folder: Path) -> Bundle:
    """Copy a bundle with its report and verdicts into a new folder, and check the copy."""
    folder.mkdir()
    evidence = [bundle.path / name for name in (*REPORTS, REPORT_CHECKSUMS)]
    evidence += (bundle.path / VERDICTS).glob("*")
    listed = [bundle.path / name for name in (MANIFEST, *bundle.manifest.checksums)]
    for file in (*listed, *filter(Path.is_file, evidence)):
        place = folder / file.relative_to(bundle.path)
        place.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, place)
    copy = open_bundle(folder)
    if copy.digest != bundle.digest:
        raise InputError(f"{bundle.path} changed while it was being copied: try again")
    return copy


def _written(manifest: Path, files: list[Path]) -> set[Path]:
    """The files that vitfit put in a bundle and in those nested in it, less any that were edited.

    A damaged file is still vitfit's. One that differs but is still JSON counts as edited.
    """
    folder, document = manifest.parent, _json_object(manifest) or {}
    checksums = document.get("checksums")
    # Format 1 has no stamps on its verdicts, and no checksum of its reconstructions.
    strict = document.get("format_version", 1) != 1
    if not isinstance(checksums, dict):
        checksums = {file.name: None for file in files if _USUAL_FILES.fullmatch(file.name)}
    reports = (
        (folder / REPORT_CHECKSUMS).read_bytes() if folder / REPORT_CHECKSUMS in files else b""
    )

    def is_ours(file: Path) -> bool:
        name = file.name
        if file.parent == folder / VERDICTS and file.suffix == ".md":
            return bool(_VERDICT.fullmatch(name) and _VERDICT_SUMMARY.fullmatch(file.read_bytes()))
        if file.parent == folder / VERDICTS:
            unstamped = not (strict and _json_object(file))
            return stamps.is_stamped(file) or bool(_VERDICT.fullmatch(name) and unstamped)
        if file.parent != folder:
            return False
        if name in checksums:
            return not _json_object(file) or checksums[name] in (None, checksum(file))
        if name in REPORTS or (name == RECONSTRUCTIONS and strict):
            return _report_checksums(folder, [name])[0] in reports
        return name in (MANIFEST, REPORT_CHECKSUMS, RECONSTRUCTIONS)

    ours = set(filter(is_ours, files))
    for nested in (folder / "baseline" / MANIFEST, *folder.glob(f"alternatives/*/{MANIFEST}")):
        if nested in files:
            ours |= _written(nested, [each for each in files if nested.parent in each.parents])
    return ours


def _json_object(file: Path) -> dict[str, JsonValue] | None:
    with suppress(ValueError, RecursionError):
        if file.suffix == ".json" and isinstance(document := json.loads(file.read_bytes()), dict):
            return document
    return None


def _parse_manifest(content: bytes, path: Path) -> Manifest:
    try:
        document = json.loads(content)
        version = document["format_version"]
        # The version comes first, as a newer format may be signed in another way.
        if version <= FORMAT_VERSION:
            signed = _SIGNED.fullmatch(content)
            if not signed or _sha256(signed[1]) != signed[2].decode():
                raise ValueError("the manifest does not match its checksum")
            del document["checksum"]
            contract = document["contract"]
            named = [name for name in contract["labels"] if name.casefold() in NORMAL_NAMES]
            if version == 1 and len(named) == 1:  # Format 1 does not state its normal class.
                contract["normal"] = named[0]
            return Manifest.model_validate(document)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path / MANIFEST} is damaged or was edited: copy the bundle again"
        ) from error
    raise InputError(
        f"{path} is in a newer bundle format ({version}) than this vitfit reads "
        f"({FORMAT_VERSION}): upgrade vitfit"
    )


def _check_file(file: Path, expected: str) -> None:
    if not file.is_file() or checksum(file) != expected:
        raise _damaged(file)


def _check_reports(folder: Path) -> None:
    if (folder / REPORT_CHECKSUMS).is_file():
        listed = (folder / REPORT_CHECKSUMS).read_bytes().splitlines(keepends=True)
        if not set(_report_checksums(folder)) <= set(listed):
            raise InputError(
                f"the report in {folder} is damaged: copy the bundle again, or delete report.*"
            )


def _report_checksums(folder: Path, names: Iterable[str] = REPORTS) -> list[bytes]:
    """A line for each report file that is there, as `sha256sum` prints it."""
    reports = [folder / name for name in names if (folder / name).is_file()]
    return [f"{checksum(file)}  {file.name}\n".encode() for file in reports]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is missing or damaged: copy the bundle again")
