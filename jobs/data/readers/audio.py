"""Archives of recordings by speaker folder."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from jobs.data.errors import DatasetError
from jobs.data.options import ReaderOptions
from jobs.data.readers.archives import (
    AUDIO_SUFFIXES,
    MAX_ITEM_BYTES,
    Member,
    included,
    open_archive,
    require_folders,
    with_suffix,
)
from jobs.data.stored import OFFSETS, Array
from jobs.data.writing import DatasetWriter
from jobs.spec.datasets import DatasetDescription

_RATES = range(1000, 384_001)


def read(path: Path, options: ReaderOptions, writer: DatasetWriter) -> DatasetDescription:
    notes: list[str] = []
    with open_archive(path, options, writer.max_bytes) as files:
        members = with_suffix(included(files, options.include), AUDIO_SUFFIXES, notes)
        speakers = [folders[0] for folders in require_folders(members, "speaker/take.wav")]
        rates: Counter[int] = Counter()
        for member in members:
            with _opened(member) as sound:
                rates[sound.samplerate] += 1
        rate = options.sample_rate or rates.most_common(1)[0][0]
        if resampled := len(members) - rates[rate]:
            notes.append(f"recordings resampled to {rate} Hz: {resampled}")
        lengths = []
        for member in members:
            samples = _mono(member, rate)
            writer.append("audio", samples)
            lengths.append(len(samples))
    writer.append_tensor(OFFSETS, np.cumsum([0, *lengths], dtype=np.int64))
    arrays = (
        writer.describe("audio").model_copy(update={"shape": (max(lengths),)}),
        writer.add_labels("speaker", np.array(speakers)),
    )
    return DatasetDescription(
        kind="audio", rows=len(members), arrays=arrays, sample_rate=rate, notes=tuple(notes)
    )


@contextmanager
def _opened(member: Member) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(io.BytesIO(member.read())) as sound:
            if sound.samplerate not in _RATES:
                raise DatasetError(f"{member.path} is at {sound.samplerate} Hz; use 1 to 384 kHz")
            yield sound
    except soundfile.LibsndfileError as error:
        raise DatasetError(f"{member.path} cannot be read: {error.error_string}") from None


def _mono(member: Member, rate: int) -> Array:
    with _opened(member) as sound:
        own_rate = sound.samplerate
        if sound.frames * max(sound.channels, rate / own_rate) * 4 > MAX_ITEM_BYTES:
            raise DatasetError(f"{member.path} expands to over {MAX_ITEM_BYTES:,} bytes; split it")
        samples: Array = sound.read(dtype="float32", always_2d=True).mean(axis=1)
    if not len(samples) or not np.isfinite(samples).all():
        raise DatasetError(f"{member.path} has no samples, or ones that are not finite")
    if own_rate == rate:
        return samples
    from scipy.signal import resample_poly  # Takes a second to load, and is seldom needed.

    return np.asarray(resample_poly(samples, rate, own_rate), np.float32)
