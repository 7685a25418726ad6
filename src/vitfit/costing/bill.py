"""From an image's size to the line on its bill."""

from dataclasses import dataclass
from datetime import date

from vitfit.costing.budget import largest_within
from vitfit.costing.rules import Detail, TokenRule
from vitfit.errors import InputError
from vitfit.geometry import Size


# Not frozen: a folder makes these by the hundred thousand, and frozen ones are slow to build.
@dataclass(kw_only=True)
class Charge:
    """What one image costs one model. Under a budget, that is the copy which fits it."""

    path: str | None = None
    model: str
    detail: Detail
    size: Size
    image_tokens: int
    """Placeholders only."""
    total_tokens: int
    """With the markers around and between them."""
    context_share: float | None
    cost: float | None
    original_size: Size
    original_tokens: int | None
    """The total without a budget; None if the model refuses the image at that size."""
    copy: str | None = None
    """Where the copy was written."""
    approximate: bool
    source: str
    checked: date
    note: str | None


@dataclass(frozen=True, kw_only=True)
class Uncounted:
    """An image that this model cannot take or, with no model, a file that cannot be read."""

    path: str | None = None
    model: str | None = None
    detail: Detail | None = None
    size: Size | None = None
    error: str


@dataclass(frozen=True)
class Terms:
    budget: int | None = None
    context: int | None = None
    price: float | None = None
    """For a million tokens."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"--{name} is {value}: give a number above zero")


def charge(rule: TokenRule, detail: Detail, size: Size, terms: Terms) -> Charge | Uncounted:
    scheme = rule.schemes[detail]
    try:
        sent = largest_within(scheme, size, terms.budget) if terms.budget else size
        count = scheme.count(sent)
    except InputError as error:
        return Uncounted(model=rule.name, detail=detail, size=size, error=str(error))
    try:
        original_tokens = scheme.count(size).total
    except InputError:
        original_tokens = None
    return Charge(
        model=rule.name,
        detail=detail,
        size=sent,
        image_tokens=count.image,
        total_tokens=count.total,
        context_share=terms.context and count.total / terms.context,
        cost=terms.price and count.total * terms.price / 1e6,
        original_size=size,
        original_tokens=original_tokens,
        approximate=rule.approximate,
        source=rule.source,
        checked=rule.checked,
        note=rule.note,
    )
