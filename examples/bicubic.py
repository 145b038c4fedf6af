"""The PSNR of bicubic enlargement on Fashion-MNIST at ×2, measured as `val_psnr` is.

python examples/bicubic.py t10k-images-idx3-ubyte.gz
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image

SIZE, SCALE, HEADER_BYTES = 28, 2, 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a gzipped IDX file of 28×28 images")
    content = gzip.decompress(parser.parse_args().images.read_bytes())
    images = np.frombuffer(content, np.uint8, offset=HEADER_BYTES).reshape(-1, SIZE, SIZE)
    scores = []
    for image in images / np.float32(255):
        small = Image.fromarray(image).resize((SIZE // SCALE,) * 2, Image.Resampling.BICUBIC)
        enlarged = np.asarray(small.resize((SIZE, SIZE), Image.Resampling.BICUBIC)).clip(0, 1)
        scores.append(-10 * np.log10(np.mean((enlarged - image) ** 2) + 1e-10))
    print(f"{np.mean(scores):.2f} dB over {len(scores):,} images")


if __name__ == "__main__":
    main()
