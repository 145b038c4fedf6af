"""Floats are fed as they are, so an image saved channels last would pass for many thin ones."""

from jobs.spec.errors import SpecError
from jobs.spec.feed import TensorSpec


def refuse_channels_last(image: TensorSpec, field: str) -> None:
    if len(image.shape) < 3:
        return
    height, width, channels = image.shape[-3:]
    shorter, longer = sorted((height, width))
    if channels in (1, 3, 4) and shorter >= 8 and longer <= 4 * shorter:
        raise SpecError(
            field,
            f"{image.name!r} is {list(image.shape)}, which looks like [height, width, channels]; "
            "store it as uint8, or move the channels first with numpy.moveaxis(x, -1, -3)",
        )
