"""What a model's size and crop leave of an image: the patch grid, and defects against it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from vitfit.contract import Contract
from vitfit.data.defects import Defect
from vitfit.geometry import Size
from vitfit.images.decode import Box
from vitfit.images.framing import cut_off, scaled_size
from vitfit.images.preprocess import decode
from vitfit.images.views import views_of
from vitfit.images.windows import levels
from vitfit.report.pictures import outline, picture
from vitfit.report.records import Picture, Sight

_LONGEST = 1280
_MOST_LOCATED = 200
_LINES = (0, 110, 255, 90)


def sight(
    contract: Contract,
    paths: Sequence[Path],
    sizes: Sequence[Size],
    defects: Sequence[Defect | None],
) -> Sight:
    marked = {index: defect for index, defect in enumerate(defects) if defect}
    # The sample has a smallish defect, since those are what a grid can lose.
    by_area = sorted(marked, key=lambda index: marked[index].area / math.prod(sizes[index]))
    sample = by_area[len(by_area) // 4] if marked else 0
    if contract.crop == "locate":
        # Each of these takes a decode, to find the region that the model reads.
        counted = by_area[:: len(by_area) // _MOST_LOCATED + 1]
        regions = {index: decode(paths[index], contract).size for index in counted}
    else:
        regions = {index: sizes[index] for index in marked}
    areas = [
        marked[index].area * math.prod(_finest(region, contract)) / math.prod(region)
        for index, region in regions.items()
    ]
    return Sight(
        cut_off=cut_off(sizes, contract),
        defects=len(areas),
        defects_under_patch=sum(area < math.prod(contract.patch or (0,)) for area in areas),
        grid=_grid(contract, paths[sample], sizes[sample], defects[sample]),
    )


def _finest(frame: Size, contract: Contract) -> Size:
    return levels(frame, contract)[0] if contract.windows else scaled_size(frame, contract)


def _grid(contract: Contract, path: Path, size: Size, defect: Defect | None) -> Picture:
    """The model's own input, enlarged without smoothing, under the lines between its patches.

    Of a model of windows, it is the window nearest to the defect.
    """
    visible = contract.changed(channels=3, channel_order="rgb", mean=(0.5,) * 3, std=(1.0,) * 3)
    zoom = min(2, _LONGEST / max(contract.size))
    height, width = (max(round(side * zoom), 1) for side in contract.size)
    views, view = views_of(decode(path, visible), visible), 0
    if contract.windows:
        middle = defect.box if defect else Box(0, 0, *size[::-1])
        centres = np.array([(box.left + box.right, box.top + box.bottom) for box in views.boxes])
        wanted = (middle.left + middle.right, middle.top + middle.bottom)
        gaps = np.hypot(*(centres * size[::-1] - wanted).T)
        finest = np.isclose([box.height for box in views.boxes], views.boxes[-1].height)
        view = int(np.where(finest, gaps, np.inf).argmin())
    image = Image.fromarray(views.pixels[view]).resize((width, height), Image.Resampling.NEAREST)
    if grid := contract.grid:
        pen = ImageDraw.Draw(image, "RGBA")
        for row in range(1, grid.rows):
            pen.line([(x, row * height // grid.rows) for x in (0, width)], _LINES)
        for column in range(1, grid.columns):
            pen.line([(column * width // grid.columns, y) for y in (0, height)], _LINES)
    if defect and contract.crop != "locate":
        box = views.boxes[view]
        scale = (height / box.height / size.height, width / box.width / size.width)
        corner = (-height * box.top / box.height, -width * box.left / box.width)
        outline(image, defect.box, scale, corner)
    return picture(image, path)
