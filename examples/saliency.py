"""A token encoder with two heads under `cond`. Each branch takes the gradient of one logit with respect to the input.

The tokens are a digit's 64 grey levels. One head names the digit and the other says whether it is odd, so the
branches' logits differ in size.
"""

import numpy as np
import refluent as rf
from sample_data import Arrays, digits

WIDTH, BATCH, STEPS = 32, 32, 500
CLASSES = {"digit": 10, "parity": 2}


def dense(x: rf.Variable, name: str, width: int) -> rf.Variable:
    return rf.nn.linear(x, rf.parameter(name, [width, x.shape[-1]]), rf.parameter(f"{name}_bias", [width]))


def encode(embedded: rf.Variable) -> rf.Variable:
    x = embedded + rf.parameter("position", [64, WIDTH])
    query, key, value = (dense(x, name, WIDTH) for name in ("query", "key", "value"))
    mixed = rf.nn.scaled_dot_product_attention(query, key, value)
    x = rf.nn.layer_norm(rf.nn.gelu(x + mixed), [WIDTH])
    return rf.nn.dropout(rf.reshape(x, (-1, 64 * WIDTH)), 0.1)


def build() -> tuple[rf.Program, rf.Variable]:
    with rf.Program() as program:
        tokens, labels = rf.data("tokens", [None, 64], "int64"), rf.data("labels", [None], "int64")
        embedded = rf.nn.embedding(tokens, rf.parameter("table", [17, WIDTH]), name="token_vectors")
        encoded = encode(embedded)

        def head(task: str) -> list[rf.Variable]:
            logits = dense(encoded, task, CLASSES[task])
            (slope,) = rf.gradients(rf.max(logits, axis=1), [embedded])  # Back through the ops around the branch.
            return [logits, rf.linalg.vector_norm(slope, axis=2)]

        logits, saliency = rf.cond(rf.data("is_parity", [], "bool"), lambda: head("parity"), lambda: head("digit"))
        rf.mean(rf.argmax(logits, axis=1) == labels, name="accuracy")
        rf.optim.Adam(lr=2e-3).minimize(rf.nn.cross_entropy(logits, labels))

        try:
            rf.gradients(logits, [tokens])
        except rf.GradientError as error:
            print(f"Token ids have no gradient, and the error says what does:\n{error}\n")
    return program, saliency


def feed_for(task: str, images: np.ndarray, labels: np.ndarray) -> Arrays:
    tokens = (images * 16).astype("int64").reshape(-1, 64)
    return {"tokens": tokens, "labels": labels % CLASSES[task], "is_parity": np.array(task == "parity")}


def draw(*pictures: np.ndarray) -> None:
    shades = [(picture.reshape(8, 8) / picture.max() * 4).round().astype(int) for picture in pictures]
    for rows in zip(*shades):
        print("    ".join("".join(2 * " ░▒▓█"[shade] for shade in row) for row in rows))


def main() -> None:
    train, held_out = digits()
    (program, saliency), executor, scope, rng = build(), rf.Executor(), rf.Scope(), np.random.default_rng(0)
    for step in range(STEPS):
        rows = rng.integers(len(train["labels"]), size=BATCH)
        feed = feed_for("parity" if step % 2 else "digit", train["images"][rows], train["labels"][rows])
        executor.run(program, feed=feed, fetch=[], scope=scope)

    test = program.clone(for_test=True)
    for task in CLASSES:
        accuracy, maps = executor.run(test, feed=feed_for(task, **held_out), fetch=["accuracy", saliency], scope=scope)
        print(f"held-out {task} accuracy: {accuracy:.3f}. A digit, and its saliency:")
        draw(held_out["images"][0], maps[0])


if __name__ == "__main__":
    main()
