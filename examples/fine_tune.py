"""Trains a new head on the frozen trunk of an imported model.

The trunk is the MNIST network of the ONNX Model Zoo (mnist-8.onnx), and the head learns scikit-learn's digits, which
are much coarser than those that the trunk has seen.

    python fine_tune.py mnist-8.onnx
"""

import sys

import numpy as np
import refluent as rf
from sklearn.datasets import load_digits

FEATURES = "Pooling160_Output_0"
BATCH, STEPS, HELD_OUT = 32, 300, 300


def main(path: str) -> None:
    scope = rf.Scope()
    model = rf.load_onnx(path, scope, prefix="trunk.")
    for parameter in model.parameters:
        parameter.trainable = False
    imported = {name: scope[name] for name in scope}

    with rf.Program() as program:
        images, labels = rf.data("images", [-1, 1, 8, 8]), rf.data("labels", [-1], "int64")
        enlarged = rf.pad(rf.nn.interpolate(images, size=[20, 20], mode="bilinear"), [(0, 0), (0, 0), (4, 4), (4, 4)])
        # The model was exported for one image at a time, so it is applied to each in a loop.
        _, (features,) = rf.scan(lambda _, image: ([], rf.inline(model, image, FEATURES)), [], [enlarged[:, None]])
        features = rf.nn.layer_norm(rf.reshape(features, (-1, 256)), [256])
        logits = rf.nn.linear(features, rf.parameter("head.weight", [10, 256]), rf.parameter("head.bias", [10]))
        accuracy = rf.mean(rf.argmax(logits, axis=1) == labels)
        rf.optim.Adam(lr=1e-2).minimize(rf.nn.cross_entropy(logits, labels))

    digits, executor, rng = load_digits(), rf.Executor(), np.random.default_rng(0)
    pixels = digits.images[:, None] * (255 / 16)
    for _ in range(STEPS):
        rows = rng.integers(HELD_OUT, len(pixels), BATCH)
        executor.run(program, {images: pixels[rows], labels: digits.target[rows]}, scope=scope)

    feed = {images: pixels[:HELD_OUT], labels: digits.target[:HELD_OUT]}
    print(f"held-out accuracy: {executor.run(program.clone(for_test=True), feed, accuracy, scope):.3f}")
    moved = [name for name, value in imported.items() if not np.array_equal(scope[name], value)]
    print(f"frozen weights that moved: {len(moved)} of {len(imported)}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
