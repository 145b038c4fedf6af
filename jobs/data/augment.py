"""Flips and padded crops."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jobs.data.rows import Batch, Rows, pick
from jobs.data.stored import Array
from jobs.spec.data import Augment

_DRAWS = 3


class AugmentedRows:
    """Changes every image of a row alike. `sizes` gives their height and width, by position among
    the inputs and the target."""

    def __init__(self, rows: Rows, augment: Augment, sizes: dict[int, tuple[int, ...]]) -> None:
        self.draws = _DRAWS + rows.draws
        self._rows, self._augment = rows, augment
        smallest = min(height for height, _ in sizes.values())
        # One pixel of the smallest image is this many of each other, so pairs stay aligned.
        self._zooms = {position: height // smallest for position, (height, _) in sizes.items()}

    def read(self, indices: Array, draws: Array) -> Batch:
        batch = self._rows.read(indices, draws[:, _DRAWS:])
        tensors = [*batch.inputs, batch.target]
        padding = self._augment.crop_padding
        flipped, corners = draws[:, 0] < 0.5, pick(draws[:, 1:_DRAWS], 2 * padding + 1)
        for position, zoom in self._zooms.items():
            images = tensors[position]
            if padding:
                images = _crop(images, padding * zoom, corners * zoom)
            if self._augment.flip:
                images[flipped] = images[flipped][..., ::-1]
            tensors[position] = images
        return Batch(tuple(tensors[:-1]), tensors[-1])


def _crop(images: Array, padding: int, corners: Array) -> Array:
    *leading, height, width = images.shape
    padded = np.zeros((*leading, height + 2 * padding, width + 2 * padding), images.dtype)
    padded[..., padding:-padding, padding:-padding] = images
    windows = sliding_window_view(padded, (height, width), axis=(-2, -1))  # type: ignore[call-overload]
    crops = windows[np.arange(len(images)), ..., corners[:, 0], corners[:, 1], :, :]
    return np.ascontiguousarray(crops)
