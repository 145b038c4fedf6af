"""Regroups the Free Spoken Digit Dataset's recordings into a zip with one folder per speaker.

python examples/spoken_digits.py free-spoken-digit-dataset/recordings spoken-digits.zip
"""

import argparse
import zipfile
from pathlib import Path

TAKES = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, help="the folder of files like 7_theo_12.wav")
    parser.add_argument("archive", type=Path, help="the zip to write")
    arguments = parser.parse_args()
    recordings = sorted(arguments.recordings.glob("[0-9]_*_*.wav"))
    if not recordings:
        parser.error(f"{arguments.recordings} holds no file named like 7_theo_12.wav")
    with zipfile.ZipFile(arguments.archive, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in recordings:
            digit, speaker, take = path.stem.split("_")
            if int(take) < TAKES:
                archive.write(path, f"{speaker}/{digit}_{take}.wav")


if __name__ == "__main__":
    main()
