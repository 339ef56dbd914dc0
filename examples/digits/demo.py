"""Trains a recurrent network on handwritten digits, and draws which pixels decide a prediction.

Python only exports the data and draws the picture. `build_program` writes the programs, and the `refluent` binary runs
them. `./dev demo` builds both and puts them on the path.
"""

import argparse
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Image = NDArray[np.float32]

# Steps and learning rate. The second phase resumes from the state that the first saved.
PHASES = [(1000, 0.004), (400, 0.0005)]
STATE = "digits.safetensors"
EXPECTED_ACCURACY = 0.95
IMAGES_DRAWN = 3
WIDTH = 16  # Of a drawn image, in characters.


def run(command: str) -> None:
    print(f"$ {command}", flush=True)
    if status := subprocess.run(shlex.split(command)).returncode:
        sys.exit(status)


def export_digits(seed: int) -> None:
    """Writes four fifths of the digits to train.npz, and the rest to held_out.npz."""
    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    order = np.random.default_rng(seed).permutation(len(images))
    held_out, training = np.split(order, [len(order) // 5])
    np.savez("train.npz", images=images[training], labels=digits.target[training])
    np.savez("held_out.npz", images=images[held_out], labels=digits.target[held_out])
    print(f"{len(training)} digits to train on, and {len(held_out)} held out, in {Path.cwd()}")


def ink(value: float, colour: bool) -> str:
    if colour:
        return f"\033[48;5;{232 + round(23 * value)}m  \033[0m"
    return 2 * " .:*#@"[round(5 * value)]


def slope(value: float, colour: bool) -> str:
    """`value` is from -1 to 1."""
    if colour:
        level = round(5 * abs(value))
        return f"\033[48;5;{16 + (36 * level if value > 0 else level + 6 * (level // 2))}m  \033[0m"
    return ["--", " -", "  ", " +", "++"][round(2 * value) + 2]


def draw(images: Image, saliencies: Image, predictions: list[int]) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    raises, lowers = ("red", "blue") if colour else ("+", "-")
    print(f"\nThe gradient of each prediction's score: more ink raises it at {raises}, and lowers it at {lowers}.")
    for image, saliency, prediction in zip(images, saliencies, predictions):
        print(f"\n   {f'predicted: {prediction}':{WIDTH}}     gradient")
        for pixels, slopes in zip(image, saliency / np.abs(saliency).max()):
            left = "".join(ink(float(pixel), colour) for pixel in pixels)
            right = "".join(slope(float(value), colour) for value in slopes)
            print(f"  |{left}|   |{right}|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="decides which fifth is held out")
    parser.add_argument("--folder", type=Path, default=Path("build/demo"), help="receives the files")
    arguments = parser.parse_args()
    start = time.perf_counter()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)

    export_digits(arguments.seed)
    run("build_program")
    resume = ""
    for steps, rate in PHASES:
        run(f"refluent run train.pb --feed train.npz --feed lr={rate} --steps {steps}{resume} --save-state {STATE}")
        resume = f" --state {STATE}"
    run(f"refluent run predict.pb --feed held_out.npz{resume} --out results.npz")

    held_out, results = np.load("held_out.npz"), np.load("results.npz")
    accuracy = np.mean(results["prediction"] == held_out["labels"])
    print(f"\nheld-out accuracy: {accuracy:.1%}")
    draw(held_out["images"][:IMAGES_DRAWN], results["saliency"], results["prediction"].tolist())
    print(f"\nThis took {time.perf_counter() - start:.1f} s.")
    if accuracy < EXPECTED_ACCURACY:
        sys.exit(f"The accuracy should have reached {EXPECTED_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
