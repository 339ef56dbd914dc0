"""A StaticRNN that reads a digit row by row, and attends over rows that were projected outside the loop.

The loop only captures `memory`. The gradient of `w_memory` has to find its way out of the loop's block.
"""

import numpy as np
import refluent as rf
from sample_data import digits

HIDDEN, BATCH, STEPS = 48, 64, 600


def build() -> rf.Program:
    with rf.Program() as program:
        images, labels = rf.data("images", [None, 8, 8]), rf.data("labels", [None], "int64")
        memory = rf.tanh(images @ rf.parameter("w_memory", [8, HIDDEN]) + rf.parameter("row", [8, HIDDEN]))

        rnn = rf.StaticRNN()
        with rnn.step():
            row = rnn.step_input(rf.permute_dims(images, (1, 0, 2)))
            h = rnn.memory(init=rf.zeros((rf.shape(images)[0], HIDDEN)))
            query = h @ rf.parameter("w_query", [HIDDEN, HIDDEN])
            attention = rf.nn.softmax(rf.vecdot(memory, query[:, None, :]) / HIDDEN**0.5, axis=-1)
            context = rf.sum(attention[:, :, None] * memory, axis=1)
            joined = rf.concat([row, h, context], axis=1)
            new_h = rf.tanh(joined @ rf.parameter("w_step", [8 + 2 * HIDDEN, HIDDEN]) + rf.parameter("b", [HIDDEN]))
            rnn.update_memory(h, new_h)
            rnn.step_output(new_h)

        logits = rnn()[-1] @ rf.parameter("w_out", [HIDDEN, 10])
        rf.mean(rf.argmax(logits, axis=1) == labels, name="accuracy")
        rf.optim.Adam(lr=5e-3, clip_norm=1.0).minimize(rf.nn.cross_entropy(logits, labels, name="loss"))
    return program


def main() -> None:
    train, held_out = digits()
    program, executor, scope, rng = build(), rf.Executor(), rf.Scope(), np.random.default_rng(0)
    for step in range(STEPS):
        rows = rng.integers(len(train["labels"]), size=BATCH)
        batch = {name: array[rows] for name, array in train.items()}
        loss, gradient = executor.run(program, feed=batch, fetch=["loss", "w_memory@GRAD"], scope=scope)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}, norm of w_memory@GRAD {np.linalg.norm(gradient):.3f}")
    (accuracy,) = executor.run(program.clone(for_test=True), feed=held_out, fetch=["accuracy"], scope=scope)
    print(f"held-out accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
