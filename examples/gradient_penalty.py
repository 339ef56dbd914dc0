"""A critic that is trained on a gradient penalty alone: second order through convolution, batch norm and pooling.

The last bias cannot change the critic's slope. Its gradient is a true zero, and no error.
"""

import numpy as np
import refluent as rf
from sample_data import digits

CHANNELS, BATCH, STEPS = 8, 64, 300


def critic(images: rf.Variable) -> rf.Variable:
    x = rf.nn.conv2d(images, rf.parameter("filter", [CHANNELS, 1, 3, 3]), padding="same")
    mean = rf.parameter("mean", [CHANNELS], init=0.0, trainable=False)
    variance = rf.parameter("variance", [CHANNELS], init=1.0, trainable=False)
    gain, shift = rf.parameter("gain", [CHANNELS], init=1.0), rf.parameter("shift", [CHANNELS])
    x = rf.nn.batch_norm(x, mean, variance, gain, shift, training=True)
    features = rf.reshape(rf.nn.max_pool2d(rf.nn.leaky_relu(x, 0.2), 2), (-1, CHANNELS * 16))
    return rf.nn.linear(features, rf.parameter("weight", [1, CHANNELS * 16]), rf.parameter("bias", [1]))


def build() -> rf.Program:
    with rf.Program() as program:
        real = rf.data("images", [None, 8, 8])[:, None]
        count = rf.shape(real)[0]
        share = rf.random.uniform((count, 1, 1, 1))
        mixed = share * real + (1 - share) * rf.random.uniform((count, 1, 8, 8))

        (slope,) = rf.gradients(critic(mixed), [mixed])
        steepness = rf.linalg.vector_norm(slope, axis=(1, 2, 3), name="steepness")
        rf.optim.Adam(lr=5e-3).minimize(rf.mean((steepness - 1) ** 2, name="penalty"))
    return program


def main() -> None:
    train, held_out = digits()
    program, executor, scope, rng = build(), rf.Executor(), rf.Scope(), np.random.default_rng(0)
    for step in range(STEPS):
        batch = {"images": rng.choice(train["images"], BATCH)}
        penalty, gradient = executor.run(program, feed=batch, fetch=["penalty", "bias@GRAD"], scope=scope)
        if step % 50 == 0:
            print(f"step {step}: penalty {penalty:.4f}, bias@GRAD {gradient[0]}")

    # The clone's batch norm uses the running statistics, and so does the gradient that was taken through it.
    test, feed = program.clone(for_test=True), {"images": held_out["images"]}
    penalty, steepness = executor.run(test, feed=feed, fetch=["penalty", "steepness"], scope=scope)
    print(f"held-out penalty: {penalty:.4f}, at a mean steepness of {steepness.mean():.3f}")


if __name__ == "__main__":
    main()
