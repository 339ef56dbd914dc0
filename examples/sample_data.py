"""The examples' data, all of which ships with scikit-learn. Run this file to write it out for the C++ examples."""

import argparse
import re
from pathlib import Path

import numpy as np
from sklearn import datasets

Arrays = dict[str, np.ndarray]


def digits() -> tuple[Arrays, Arrays]:
    """1,797 handwritten digits as "images" [n, 8, 8] from 0 to 1 and "labels". The second part is a held-out fifth."""
    data = datasets.load_digits()
    order = np.random.default_rng(0).permutation(len(data.target))
    train, held_out = (
        {"images": (data.images[rows] / 16).astype("float32"), "labels": data.target[rows].astype("int64")}
        for rows in np.split(order, [len(order) * 4 // 5])
    )
    return train, held_out


def patches(size: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """Two photographs, cut into squares [n, 3, size, size] from 0 to 1. The second part is a held-out fifth."""
    squares = [
        image[top : top + size, left : left + size].transpose(2, 0, 1)
        for image in datasets.load_sample_images().images
        for top in range(0, image.shape[0] - size + 1, size)
        for left in range(0, image.shape[1] - size + 1, size)
    ]
    shuffled = np.random.default_rng(0).permutation(np.array(squares, "float32") / 255)
    train, held_out = np.split(shuffled, [len(shuffled) * 4 // 5])
    return train, held_out


def words() -> tuple[list[str], list[str]]:
    """The words of 2 to 10 letters in the data sets' descriptions. The second part is a held-out tenth."""
    text = " ".join(path.read_text("utf-8") for path in (Path(datasets.__file__).parent / "descr").glob("*.rst"))
    found = sorted(set(re.findall(r"\b[a-z]{2,10}\b", text.lower())))
    return [word for index, word in enumerate(found) if index % 10], found[::10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the .npy files")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "digits.npy", digits()[0]["images"])
    for name, squares in zip(("patches", "held_out_patches"), patches()):
        np.save(folder / f"{name}.npy", squares)


if __name__ == "__main__":
    main()
