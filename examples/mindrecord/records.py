"""MindRecord files as a data source, read where they lie.

`python records.py /tmp/digits.mindrecord` writes a small one to try it on.
"""

import sys

from mindspore.dataset import MindDataset
from mindspore.mindrecord import FileWriter


class Records:
    """`columns` are the inputs, then the target. Decode or reshape them in `__getitem__`."""

    def __init__(self, files, columns):
        self.records = MindDataset(files, columns_list=columns, shuffle=False)

    def __len__(self):
        return self.records.get_dataset_size()

    def __getitem__(self, index):
        return self.records[index]


def write_digits(path):
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    writer = FileWriter(path, overwrite=True)
    writer.add_schema({"pixels": {"type": "float32", "shape": [64]}, "label": {"type": "int32"}})
    writer.write_raw_data(
        [
            {"pixels": (image / 16).astype("float32"), "label": int(label)}
            for image, label in zip(images, labels, strict=True)
        ]
    )
    writer.commit()


if __name__ == "__main__":
    write_digits(sys.argv[1])
