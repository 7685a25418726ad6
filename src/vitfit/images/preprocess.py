"""The one way from a file to a model's input, for training, evaluation, timing and serving."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vitfit.contract import Contract
from vitfit.geometry import Size
from vitfit.images.decode import Box, Decoded, read_bands, read_picture
from vitfit.images.framing import placement, scaled_by, scaled_size
from vitfit.images.headers import Source, open_header

Pixels = NDArray[np.uint8]

# A model under `center` was usually trained elsewhere, on full decodes. With this much left to
# the resampling filter, a reduced decode gives it nearly the same pixels.
_CENTER_RESERVE = 1.25


def load_pixels(source: Source, contract: Contract) -> Pixels:
    """Decode an image and frame it as the contract says: H x W x C."""
    return frame(decode(source, contract), contract)


def decode(source: Source, contract: Contract) -> Decoded:
    """Read as much of a file, and at as much detail, as the contract needs."""
    if contract.crop == "locate":
        from vitfit.images.locate import read_located  # It brings SciPy, which is slow to import.

        return read_located(lambda size: _read(source, contract, size), contract.size)
    return _read(source, contract)


def frame(decoded: Decoded, contract: Contract) -> Pixels:
    """Scale, cut or pad, and order the channels: H x W x C."""
    scaled = scaled_size(decoded.size, contract)
    if max(scaled) > 64 * max(contract.size):
        # Scaling all of a hairline image, only to keep its middle, could take gigabytes.
        down, across = (min(a / b, 1) / 2 for a, b in zip(contract.size, scaled, strict=True))
        decoded = decoded.part(Box(0.5 - across, 0.5 - down, 0.5 + across, 0.5 + down))
        scaled = contract.size
    pixels = resized_pixels(decoded, scaled, contract)
    if scaled == contract.size:
        return pixels

    height, width = contract.size
    top, left = placement(scaled, contract.size)
    kept = pixels[max(-top, 0) :, max(-left, 0) :][:height, :width]
    if kept.shape[:2] == contract.size:
        return np.ascontiguousarray(kept)
    padded = blank(contract)
    if contract.crop != "pad":
        padded[:] = 0
    padded[max(top, 0) :, max(left, 0) :][: kept.shape[0], : kept.shape[1]] = kept
    return padded


def resized_pixels(decoded: Decoded, size: Size, contract: Contract) -> Pixels:
    return _channels(decoded.resized(size, Image.Resampling[contract.resample.upper()]), contract)


def blank(contract: Contract, size: Size | None = None) -> Pixels:
    """An input, or a picture of another size, in the model's mean colour."""
    height, width = size or contract.size
    row = np.tile(np.round(255 * np.clip(contract.mean, 0, 1)).astype(np.uint8), (width, 1))
    return np.repeat(row[None], height, axis=0)


def normalise(pixels: Pixels, contract: Contract) -> NDArray[np.float32]:
    """B x H x W x C bytes -> the B x C x H x W batch that a model reads."""
    std = np.array(contract.std, np.float32)[:, None, None]
    batch = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    batch *= 1 / (255 * std)
    batch -= np.array(contract.mean, np.float32)[:, None, None] / std
    return batch


def _read(source: Source, contract: Contract, at_least: Size | None = None) -> Decoded:
    with open_header(source) as header:
        if contract.channel_order == "bands":
            return read_bands(header, contract.channels, contract.sample_range)
        reserve = _CENTER_RESERVE if contract.crop == "center" else 1
        needed = Size(*(round(side * reserve) for side in scaled_size(header.size, contract)))
        if contract.windows:
            needed = max(needed, scaled_by(header.size, contract.windows.scale))
        return read_picture(header, at_least or needed, contract.sample_range)


def _channels(layers: list[Image.Image], contract: Contract) -> Pixels:
    if contract.channel_order == "bands":
        return np.dstack([np.asarray(layer) for layer in layers])
    (image,) = layers
    if contract.channel_order == "grey":
        return np.asarray(image.convert("L"))[..., None]
    if image.mode != "RGB":
        image = image.convert("RGB")
    packed = image.tobytes("raw", contract.channel_order.upper())
    return np.frombuffer(packed, np.uint8).reshape(image.height, image.width, 3)
