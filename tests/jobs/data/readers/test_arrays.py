import gzip
import struct

import numpy as np
import pytest

from jobs.data.errors import DatasetError, DatasetTooLargeError
from jobs.data.readers import raw
from jobs.data.stored import StoredDataset
from tests.support.datasets import npz_bytes, store_upload, tar_bytes, zip_bytes

X = np.arange(60).reshape(5, 3, 4)
IMAGES = struct.pack(">HBBIII", 0, 8, 3, 5, 3, 4) + bytes(range(60))
LABELS = struct.pack(">HBBI", 0, 8, 1, 5) + bytes([4, 3, 2, 1, 0])


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(raw, "BLOCK_BYTES", 100)
    return lambda *upload, **options: StoredDataset(store_upload(tmp_path, *upload, **options))


@pytest.mark.parametrize("x", [X, X.astype(">i2"), np.asfortranarray(X), X / 4, X > 9])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_keeps_its_values_in_any_byte_or_axis_order(read, x, save):
    dataset = read(npz_bytes(save, x=x, y=[b"b", b"a", b"b", b"c", b"a"], note="hello"), "npz")
    np.testing.assert_array_equal(dataset.array("x"), x)
    assert dataset.array("y").tolist() == [1, 0, 1, 2, 0]
    described, labels = dataset.description.arrays
    assert (described.shape, described.maximum, labels.classes) == (
        (3, 4),
        x.max(),
        ("a", "b", "c"),
    )


def test_values_that_are_not_finite_are_kept_and_counted(read):
    dataset = read(npz_bytes(x=[1, np.nan, np.inf, -2]), "npz")
    [x] = dataset.description.arrays
    assert (x.missing, x.minimum, x.maximum) == (2, -2, 1)
    np.testing.assert_equal(dataset.array("x"), [1, np.nan, np.inf, -2])


def test_a_text_reads_alike_with_a_bom_crlf_and_separate_accents(read):
    dataset = read("\ufeffe\u0301\r\né", "text")
    assert dataset.description.arrays[0].classes == ("\n", "é")
    assert dataset.array("text").tolist() == [1, 0, 1]


def test_one_split_of_a_keras_file_is_chosen_with_include(read):
    content = npz_bytes(x_train=X, y_train=np.arange(5), x_test=X[:2], y_test=[7, 8])
    with pytest.raises(DatasetError, match=r"x_test has 2, x_train has 5.*include="):
        read(content, "npz")
    assert read(content, "npz", include=["*_test"]).array("y").tolist() == [7, 8]


@pytest.mark.parametrize(
    ("content", "format", "message"),
    [
        (npz_bytes(x=np.array([{}, {}])), "npz", "never pickled"),
        (npz_bytes(x=np.zeros((0, 3))), "npz", "needs values"),
        (npz_bytes(x=[1e300]), "npz", "beyond the range of float32"),
        (npz_bytes(x=X)[:-30], "npz", "damaged or cut short"),
        (zip_bytes({"x.npy": b"hello"}), "npz", "not a NumPy array"),
        (b"x,y\n1,2\n", "npz", "not an NPZ"),
        (b"", "npz", "empty"),
        (IMAGES[:-1], "idx", "cut short"),
        (gzip.compress(IMAGES)[:-9], "idx", "cut short"),
        (b"BZh91AY&SY" + bytes(40), "idx", "damaged"),
        (LABELS, "idx", "no IDX images"),
        (IMAGES + struct.pack(">HBBIB", 0, 8, 1, 1, 0), "idx", "5 images but 1 labels"),
        (IMAGES + IMAGES, "idx", "second set of images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_its_cause(read, content, format, message):
    with pytest.raises(DatasetError, match=message):
        read(content, format)


@pytest.mark.parametrize(
    ("content", "format"),
    [
        (LABELS + IMAGES, "idx"),
        (gzip.compress(IMAGES) + gzip.compress(LABELS), "idx"),
        (
            tar_bytes({"m/a-idx3.gz": gzip.compress(IMAGES), "m/b-idx1": LABELS, "README": b"hi"}),
            "tar",
        ),
    ],
    ids=["joined", "gzipped", "archive"],
)
def test_idx_images_and_labels_become_one_dataset(read, content, format):
    dataset = read(content, format)
    np.testing.assert_array_equal(dataset.array("x"), X)
    assert dataset.array("y").tolist() == [4, 3, 2, 1, 0]


@pytest.mark.parametrize(
    ("content", "format"),
    [
        (npz_bytes(np.savez_compressed, x=np.zeros(10**5)), "npz"),
        (gzip.compress(b"a" * 10**5), "text"),
        (struct.pack(">HBBII", 0, 8, 2, 2**31, 2**20), "idx"),
        ("a,b\n" + "1,2\n" * 1000, "csv"),
    ],
    ids=["npz", "gzip", "idx", "csv"],
)
def test_a_file_cannot_expand_past_the_limit(read, content, format):
    assert len(content) < 10_000
    with pytest.raises(DatasetTooLargeError, match="10,000 bytes"):
        read(content, format, max_bytes=10_000)
