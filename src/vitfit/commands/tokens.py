"""What images cost multimodal models, from their headers alone."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from vitfit import staging
from vitfit.costing.bill import Charge, Terms, Uncounted, charge
from vitfit.costing.rules import DETAILS, Detail, TokenRule, find_rule, read_rules
from vitfit.costing.schemes import Tiles
from vitfit.errors import InputError
from vitfit.geometry import Size, SizeLike, parse_size
from vitfit.images.files import find_images
from vitfit.images.headers import read_size
from vitfit.progress import track


@staging.one_run()
def tokens(
    images: str | Path | Sequence[str | Path] = (),
    *,
    size: SizeLike | list[SizeLike] | None = None,
    for_: str | Sequence[str] | None = None,
    detail: Detail | None = None,
    budget: int | None = None,
    context: int | None = None,
    price: float | None = None,
    rules: str | Path | None = None,
    tile: int | None = None,
    encoder: SizeLike | None = None,
    patch: SizeLike | None = None,
    pool: int | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> list[Charge | Uncounted]:
    """Count the tokens of `images`, or of images of `size`: a line for each image and model.

    Without `for_` every model is counted, and then without `detail` at each of its levels.
    `price` is for a million tokens. `output` is a folder for copies that fit `budget`.
    `tile`, `encoder`, `patch` and `pool` set the numbers of the model named "tiles".
    """
    if bool(images) == (size is not None):
        raise InputError("give either IMAGES or --size, such as --size 1080x1920")
    if detail not in (None, *DETAILS):
        raise InputError(f"--detail is {detail!r}: use {', '.join(DETAILS)}")
    terms = Terms(budget, context, price)
    known = read_rules(Path(rules) if rules else None)
    names = [for_] if isinstance(for_, str) else for_ or []
    chosen = list({rule.name: rule for rule in (find_rule(known, n) for n in names)}.values())
    models = [
        (rule, level)
        for rule in _with_tiles(chosen or known, tile, encoder, patch, pool)
        for level in ([rule.level(detail)] if chosen or detail else rule.schemes)
    ]
    if output is not None and not (images and budget and len(models) == 1):
        raise InputError("--output writes copies that fit: give IMAGES, --budget and one --for")

    # A camera's photos share one size, and a search under a budget is worth doing once.
    @cache
    def lines_for(size: Size) -> list[Charge | Uncounted]:
        return [charge(rule, level, size, terms) for rule, level in models]

    def lines_of(paths: list[Path]) -> Iterator[Charge | Uncounted]:
        for path in track(paths, "Reading headers", len(paths)):
            try:
                for line in lines_for(read_size(path)):
                    # Twice as fast as `dataclasses.replace`, which shows on a large folder.
                    fields: dict[str, Any] = {**vars(line), "path": str(path)}
                    yield type(line)(**fields)
            except InputError as error:
                yield Uncounted(path=str(path), error=str(error))

    if size is not None:
        sizes = size if isinstance(size, list) else [size]
        return [line for each in sizes for line in lines_for(parse_size(each))]
    lines = list(lines_of(find_images(images)))
    if output is None:
        return lines
    from vitfit.multimodal.copies import write_copies

    return write_copies(lines, Path(output), overwrite=overwrite)


def _with_tiles(
    rules: list[TokenRule],
    tile: int | None,
    encoder: SizeLike | None,
    patch: SizeLike | None,
    pool: int | None,
) -> list[TokenRule]:
    sizes = {"encoder": encoder, "patch": patch}
    options: dict[str, int | Size] = {
        name: value for name, value in (("tile", tile), ("pool", pool)) if value is not None
    }
    options |= {name: parse_size(value) for name, value in sizes.items() if value is not None}
    if options and not any(map(_is_plain, rules)):
        raise InputError(f"--{next(iter(options))} sets the plain scheme: use it with --for tiles")
    return [rule.with_tiles(**options) if options and _is_plain(rule) else rule for rule in rules]


def _is_plain(rule: TokenRule) -> bool:
    return all(isinstance(scheme, Tiles) for scheme in rule.schemes.values())
