"""Archives of images by class folder, and of frame folders for clips."""

import io
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jobs.data.errors import DatasetError
from jobs.data.options import ReaderOptions
from jobs.data.readers.archives import (
    IMAGE_SUFFIXES,
    Member,
    included,
    open_archive,
    require_folders,
    with_suffix,
)
from jobs.data.stored import OFFSETS, Array
from jobs.data.writing import DatasetWriter
from jobs.spec.datasets import DatasetDescription

# Pillow's other decoders include some that start programs.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B")
_QUARTER_TURNS = (5, 6, 7, 8)


def read(path: Path, options: ReaderOptions, writer: DatasetWriter) -> DatasetDescription:
    notes: list[str] = []
    with open_archive(path, options, writer.max_bytes) as files:
        members = with_suffix(included(files, options.include), IMAGE_SUFFIXES, notes)
        if options.format == "clips":
            return _read_clips(members, options, writer, notes)
        labelled = any(member.path.parent.name for member in members)
        classes = require_folders(members, "class/image.png") if labelled else []
        _copy_images(members, options, writer, notes)
    arrays = [writer.describe("x")]
    if labelled:
        arrays.append(writer.add_labels("y", np.array([folders[0] for folders in classes])))
    return DatasetDescription(
        kind="images", rows=len(members), arrays=tuple(arrays), notes=tuple(notes)
    )


def _read_clips(
    members: list[Member], options: ReaderOptions, writer: DatasetWriter, notes: list[str]
) -> DatasetDescription:
    folders = require_folders(members, "class/clip/frame.png")
    clips = [(clip[0], len(list(frames))) for clip, frames in groupby(folders)]
    lengths = [length for _, length in clips]
    _copy_images(members, options, writer, notes)
    writer.append_tensor(OFFSETS, np.cumsum([0, *lengths], dtype=np.int64))
    frame = writer.describe("x")
    arrays = (
        frame.model_copy(update={"shape": (max(lengths), *frame.shape)}),
        writer.add_labels("y", np.array([label for label, _ in clips])),
    )
    return DatasetDescription(kind="clips", rows=len(clips), arrays=arrays, notes=tuple(notes))


def _copy_images(
    members: list[Member], options: ReaderOptions, writer: DatasetWriter, notes: list[str]
) -> None:
    sizes: Counter[tuple[int, int]] = Counter()
    has_colour = False
    for member in members:
        with _opened(member) as image:
            # Pillow finds a PNG's EXIF only by decoding it, unless the header has some.
            turned = "exif" in image.info and (
                image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            )
            sizes[image.size[::-1] if turned else image.size] += 1
            has_colour = has_colour or image.mode not in _GREY_MODES
    [(size, _)] = sizes.most_common(1)
    if options.width and options.height:
        size = (options.width, options.height)
    if resized := len(members) - sizes[size]:
        notes.append(f"images scaled and cropped to {size[1]} high, {size[0]} wide: {resized}")
    colour = options.channels == "rgb" if options.channels else has_colour
    writer.expect(len(members) * size[0] * size[1] * (3 if colour else 1))
    for member in members:
        with _opened(member) as image:
            pixels = _pixels(image, size, "RGB" if colour else "L")
        writer.append("x", pixels[None])


@contextmanager
def _opened(member: Member) -> Iterator[Image.Image]:
    content = io.BytesIO(member.read())
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(content, formats=_DECODERS) as image,
        ):
            yield image
    except UnidentifiedImageError:
        raise DatasetError(f"{member.path} is not an image, or is damaged") from None
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise DatasetError(f"{member.path} has over {Image.MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise DatasetError(f"{member.path} cannot be read: {error}") from None


def _pixels(image: Image.Image, size: tuple[int, int], mode: str) -> Array:
    """[C, H, W], as a viewer would show the image on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("its pixels are floats, which have no fixed range; upload them as NPZ")
    if image.mode.startswith("I"):
        # `convert` would clip 16-bit values, where they must be scaled.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    image = image.convert(mode)
    if image.size != size:
        image = ImageOps.fit(image, size, Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(image.height, image.width, -1).transpose(2, 0, 1)
