"""What images cost multimodal models, from their headers alone."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from vitfit import options
from vitfit.costing.bill import Charge, Terms, Uncounted, charge
from vitfit.costing.rules import Detail, TokenRule, find_rule, read_rules
from vitfit.costing.schemes import Tiles
from vitfit.errors import InputError
from vitfit.geometry import Size, SizeLike, parse_size
from vitfit.images.files import find_images
from vitfit.images.headers import read_size
from vitfit.options import Option, listed
from vitfit.progress import track

_PLAIN = "For --for tiles"


@options.command
def tokens(
    images: options.Images = (),
    *,
    size: Annotated[
        SizeLike | list[SizeLike] | None,
        Option("Sizes to count, in place of IMAGES.", "HxW...", several=True),
    ] = None,
    for_: Annotated[
        str | Sequence[str] | None,
        Option("A model. Repeat for more; leave out to list all.", "NAME", several=True),
    ] = None,
    detail: Annotated[Detail | None, Option("By default, the model's own.")] = None,
    budget: Annotated[
        int | None, Option("Find the largest size that costs at most N tokens.", "N")
    ] = None,
    context: Annotated[
        int | None, Option("Show the share of a context window of N tokens.", "N")
    ] = None,
    price: Annotated[float | None, Option("The price of a million input tokens.", "MONEY")] = None,
    rules: Annotated[
        str | Path | None, Option("A TOML file of rules to add or replace.", "FILE")
    ] = None,
    tile: Annotated[int | None, Option("A tile's side (512).", "PX", panel=_PLAIN)] = None,
    encoder: Annotated[
        SizeLike | None, Option("The size a view is read at (336).", "HxW", panel=_PLAIN)
    ] = None,
    patch: Annotated[
        SizeLike | None, Option("The encoder's patch (14).", "P", panel=_PLAIN)
    ] = None,
    pool: Annotated[int | None, Option("Merge N x N patches (1).", "N", panel=_PLAIN)] = None,
    output: Annotated[str | Path | None, Option("Write copies that fit --budget.", "DIR")] = None,
    overwrite: options.Overwrite = False,
) -> list[Charge | Uncounted]:
    """Count the tokens of `images`, or of images of `size`: a line for each image and model.

    Without `for_` every model is counted, and then without `detail` at each of its levels.
    `price` is for a million tokens. `output` is a folder for copies that fit `budget`.
    `tile`, `encoder`, `patch` and `pool` set the numbers of the model named "tiles".
    """
    if bool(images) == (size is not None):
        raise InputError("give either IMAGES or --size, such as --size 1080x1920")
    terms = Terms(budget, context, price)
    known = read_rules(Path(rules) if rules else None)
    chosen = list(
        {rule.name: rule for rule in (find_rule(known, n) for n in listed(for_))}.values()
    )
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
    numbers: dict[str, int | Size] = {
        name: value for name, value in (("tile", tile), ("pool", pool)) if value is not None
    }
    numbers |= {name: parse_size(value) for name, value in sizes.items() if value is not None}
    if numbers and not any(map(_is_plain, rules)):
        raise InputError(f"--{next(iter(numbers))} sets the plain scheme: use it with --for tiles")
    return [rule.with_tiles(**numbers) if numbers and _is_plain(rule) else rule for rule in rules]


def _is_plain(rule: TokenRule) -> bool:
    return all(isinstance(scheme, Tiles) for scheme in rule.schemes.values())
