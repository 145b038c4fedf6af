import io
import tarfile

import numpy as np
import pytest
from PIL import Image

from jobs.data.errors import DatasetError, DatasetTooLargeError
from jobs.data.stored import StoredDataset
from jobs.spec.errors import SpecError
from tests.support.datasets import (
    batches_of,
    image_bytes,
    store_upload,
    tar_bytes,
    wav_bytes,
    zip_bytes,
)

PETS = {"cat/1.png": image_bytes(10), "cat/2.png": image_bytes(20), "dog/1.png": image_bytes(30)}
CLUTTER = {
    "__MACOSX/p/cat/._1.png": b"?",
    "p/.DS_Store": b"?",
    "p/cat/Thumbs.db": b"?",
    "p/cat/@eaDir/1.png/thumbnail.jpg": b"?",
    "README": b"?",
}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


@pytest.fixture
def read(tmp_path):
    return lambda content, format="zip", **options: StoredDataset(
        store_upload(tmp_path, content, format, **options)
    )


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (zip_bytes(PETS), {}),
        (zip_bytes(under("p", PETS) | CLUTTER), {}),
        (
            zip_bytes(
                {n.replace("/", "\\").replace("png", "PNG"): c for n, c in reversed(PETS.items())}
            ),
            {},
        ),
        (tar_bytes(under("./data/pets", PETS)), {}),
        (tar_bytes(under("/home/pets", PETS), "w:xz"), {"format": "images"}),
        (zip_bytes(under("p/train", PETS) | {"p/test/cat/9.png": b"?"}), {"include": ["train/*"]}),
    ],
    ids=["clean", "macOS", "Windows", "tar.gz", "absolute", "one split"],
)
def test_an_archive_reads_alike_however_it_was_made(read, content, options):
    dataset = read(content, **options)
    assert dataset.array("x").shape == (3, 1, 4, 4)
    assert dataset.array("x")[:, 0, 0, 0].tolist() == [10, 20, 30]
    assert dataset.array("y").tolist() == [0, 0, 1]
    assert dataset.description.by_name["y"].classes == ("cat", "dog")


def test_mixed_sizes_and_modes_become_the_commonest_size_in_colour(read):
    images = [
        image_bytes(50, (6, 4)),
        image_bytes((1, 2, 3), (30, 11), "RGB"),
        image_bytes((0, 0, 0, 0), (6, 4), "RGBA"),
        image_bytes(128 * 256, (2, 2), "I;16"),
    ]
    content = zip_bytes({f"{number}.png": image for number, image in enumerate(images)})
    dataset = read(content)
    assert dataset.array("x").shape == (4, 3, 4, 6)
    assert dataset.array("x")[:, :, 2, 2].tolist() == [[50] * 3, [1, 2, 3], [255] * 3, [128] * 3]
    assert dataset.description.notes == ("images scaled and cropped to 4 high, 6 wide: 2",)
    assert read(content, height=2, width=3, channels="grey").array("x").shape == (4, 1, 2, 3)


def test_a_photo_is_turned_as_its_camera_says(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.uint8([[1, 2, 3]])).save(buffer := io.BytesIO(), "PNG", exif=exif)
    assert read(zip_bytes({"a.png": buffer.getvalue()})).array("x").tolist() == [[[[1], [2], [3]]]]


def test_recordings_become_mono_at_the_commonest_rate(read):
    def tone(rate):
        return np.sin(2 * np.pi * 200 * np.arange(rate // 10) / rate)

    stereo = np.column_stack([tone(8000), np.zeros(800)])
    files = {"a/1.wav": wav_bytes(tone(8000)), "a/2.WAV": wav_bytes(stereo)}
    dataset = read(zip_bytes(under("w", files | {"b/book/1.wav": wav_bytes(tone(16000), 16000)})))
    assert dataset.description.sample_rate == 8000
    assert dataset.description.by_name["speaker"].classes == ("a", "b")
    expected = tone(8000) * [[1], [0.5], [1]]
    np.testing.assert_allclose(
        dataset.array("audio").reshape(3, 800)[:, 20:-20], expected[:, 20:-20], atol=2e-3
    )


def test_names_are_utf_8_unless_an_encoding_is_given(read):
    def zipped(encoding):
        name = "狗".encode(encoding)
        stand_in = "X" * len(name)
        return zip_bytes({f"{stand_in}/1.png": image_bytes(1)}).replace(stand_in.encode(), name)

    with pytest.raises(DatasetError, match="encoding=gbk"):
        read(zipped("gbk"))
    for dataset in read(zipped("utf-8")), read(zipped("gbk"), encoding="gbk"):
        assert dataset.description.by_name["y"].classes == ("狗",)


def test_train_can_be_a_class_and_a_guess_at_clips_is_noted(read):
    frame = image_bytes(1)
    assert read(zip_bytes({"train/1.png": frame, "car/1.png": frame})).description.rows == 2
    clips = zip_bytes({"train/a/1.png": frame, "car/a/1.png": frame})
    assert read(clips, "clips").description.notes == ()
    assert "format=images" in read(clips.replace(b"train", b"plane")).description.notes[0]


def test_a_folder_of_one_class_does_not_train_a_classifier(tmp_path):
    stored = store_upload(tmp_path, zip_bytes({"pets/cat.1.png": image_bytes(1)}), "zip")
    with pytest.raises(SpecError, match=r"one class, 'pets'.*folder"):
        batches_of(stored)


def linked():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("cat/1.png")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.png"
        archive.addfile(link)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (
            zip_bytes(under("train", PETS) | under("test", PETS)),
            {},
            "a split, not a class.*include=test/",
        ),
        (zip_bytes(under("seg_train", PETS) | under("seg_test", PETS)), {}, "include=seg_test/"),
        (zip_bytes({"train/1.png": b"?", "test/1.png": b"?"}), {}, "a split, not a class"),
        (zip_bytes(under("p", PETS) | under("p/p", PETS)), {}, "a second set.*include=p/p/"),
        (zip_bytes(PETS | {"cover.png": image_bytes(0)}), {}, "cover.png does not lie as class/"),
        (zip_bytes(PETS | {"dog/2.png": b"hello"}), {}, "dog/2.png is not an image"),
        (
            zip_bytes(PETS | {"dog/2.png": image_bytes(9, (64, 64))[:-40]}),
            {},
            "dog/2.png cannot be read",
        ),
        (zip_bytes(under("..", PETS)), {}, "points outside the archive"),
        (linked(), {}, "is a link"),
        (zip_bytes(PETS), {"format": "clips"}, "does not lie as class/clip/frame"),
        (zip_bytes(PETS), {"include": ["bird/*"]}, "matches none of: cat/1.png"),
        (zip_bytes(PETS), {"sample_rate": 8000}, "does not apply, since the archive holds images"),
        (zip_bytes({"a/1.wav": b"hello"}), {}, "a/1.wav cannot be read"),
        (zip_bytes({"a/1.wav": wav_bytes(np.zeros(0))}), {}, "a/1.wav has no samples"),
        (zip_bytes({"table.csv": b"a,b"}), {}, "no images, audio or IDX"),
        (zip_bytes({}), {}, "no images, audio or IDX"),
        (b"hello", {}, "not a zip or tar"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_archive_is_refused_with_its_cause(read, content, options, message):
    with pytest.raises(DatasetError, match=message):
        read(content, **options)


def test_small_files_cannot_decode_past_the_limit(read):
    with pytest.raises(DatasetTooLargeError):
        read(zip_bytes({"a.png": image_bytes(0, (1000, 1000))}), max_bytes=100_000)
    with pytest.raises(DatasetError, match=r"a\.png has over [\d,]+ pixels"):
        read(zip_bytes({"a.png": image_bytes(0, (10_000, 10_000), "1")}))
