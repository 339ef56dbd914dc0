"""Writes a convolutional network and Fashion-MNIST as the files that `refluent train` takes.

    apt install dataset-fashion-mnist
    python fashion_mnist.py fashion
    cd fashion
    refluent train model.pb --data train.npz --eval test.npz --loss cross_entropy:logits:labels \\
        --lr 0.002 --batch-size 128 --epochs 4 --checkpoint state.safetensors
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import refluent as rf

DEBIAN = Path("/usr/share/datasets/fashion-mnist")


def read_idx(path: Path) -> np.ndarray:
    """An IDX file has its number of axes in its fourth byte, then their big-endian sizes, then the elements."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, "uint8", offset=4 + shape.nbytes).reshape(shape)


def weights(name: str, *shape: int) -> tuple[rf.Variable, rf.Variable]:
    return rf.parameter(f"{name}.weight", shape), rf.parameter(f"{name}.bias", shape[:1])


def build_model() -> rf.Program:
    """It has no loss and no optimizer: the command line attaches those."""
    with rf.Program() as program:
        x = rf.data("images", [-1, 28, 28])[:, None] / 255
        x = rf.nn.relu(rf.nn.max_pool2d(rf.nn.conv2d(x, *weights("first", 16, 1, 3, 3), padding=1), 2))
        x = rf.nn.relu(rf.nn.max_pool2d(rf.nn.conv2d(x, *weights("second", 32, 16, 3, 3), padding=1), 2))
        x = rf.nn.relu(rf.nn.linear(rf.reshape(x, (-1, 32 * 7 * 7)), *weights("hidden", 128, 32 * 7 * 7)))
        rf.nn.linear(rf.nn.dropout(x, 0.25), *weights("head", 10, 128), name="logits")
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to write model.pb, train.npz and test.npz")
    parser.add_argument("--source", type=Path, default=DEBIAN, help="the folder of the four *-ubyte.gz files")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, stem in [("train", "train"), ("test", "t10k")]:
        try:
            images = read_idx(arguments.source / f"{stem}-images-idx3-ubyte.gz")
            labels = read_idx(arguments.source / f"{stem}-labels-idx1-ubyte.gz")
        except FileNotFoundError as error:
            parser.error(f"there is no {error.filename}. Install dataset-fashion-mnist, or give --source.")
        np.savez(arguments.folder / f"{name}.npz", images=images, labels=labels)
    build_model().save(arguments.folder / "model.pb")


if __name__ == "__main__":
    main()
