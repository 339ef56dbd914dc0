"""The five reference programs, each checked against its PyTorch twin in float64."""

import numpy as np
import pytest
import refluent as rf
import torch
from support import check, run
from torch.nn import functional as tf


def draw(scale=0.3, **shapes):
    rng = np.random.default_rng(10)
    return {name: rng.uniform(-scale, scale, shape) for name, shape in shapes.items()}


def declare(params, feed):
    """The parameters and feeds as variables, each feed with a dynamic first dimension."""
    p = {k: rf.parameter(k, v.shape, "float64", init=v) for k, v in params.items()}
    return p | {k: rf.data(k, [-1, *v.shape[1:]] if v.ndim else [], v.dtype.name) for k, v in feed.items()}


def tensors(params, feed):
    return {k: torch.tensor(v, requires_grad=k in params) for k, v in (params | feed).items()}


def numbers(values):
    return [v.detach().numpy() for v in values]


@pytest.mark.parametrize("steps", [1, 5])
def test_static_rnn_attending_over_an_outer_value_trains_its_weight(steps):
    params, feed = draw(1.0, w1=(10, 10), w2=(10, 10)), draw(1.0, x=(steps, 1, 10))
    with rf.Program() as program:
        v = declare(params, feed)
        y = rf.permute_dims((v["x"] + 0.0) @ v["w1"], (1, 0, 2))
        rnn = rf.StaticRNN()
        with rnn.step():
            rnn.step_input(v["x"])
            h = rnn.memory(init=rf.zeros((1, 1, 10), dtype="float64"))
            new_h = rf.nn.softmax(h @ v["w2"] @ rf.permute_dims(y, (0, 2, 1)), axis=-1) @ y
            rnn.update_memory(h, new_h)
            rnn.step_output(new_h)
        rf.optim.SGD(lr=1.0).minimize(rf.sum(rnn()))
    scope = rf.Scope()
    run(program, [], scope, **feed)

    t = tensors(params, feed)
    y, h, loss = (t["x"] @ t["w1"]).permute(1, 0, 2), torch.zeros(1, 1, 10).double(), 0
    for _ in range(steps):
        h = torch.softmax(h @ t["w2"] @ y.permute(0, 2, 1), -1) @ y
        loss = loss + h.sum()
    want = numbers(torch.autograd.grad(loss, [t["w1"], t["w2"]]))
    assert np.abs(want[0]).min() > 0
    check([params[k] - scope[k] for k in ("w1", "w2")], want)


@pytest.mark.parametrize("task", [0, 1])
def test_saliency_built_inside_a_branch_is_fetchable(task):
    params = draw(1.0, table=(11, 8), qkv=(3, 8, 8), gain=(8,), shift=(8,), head0=(8, 4), head1=(8, 6))
    feed = {"ids": np.array([[3, 1, 3, 7, 0], [10, 2, 2, 2, 5]]), "task": np.array(task)}

    def encode(nn, v, embedded):
        mixed = nn.scaled_dot_product_attention(*(embedded @ v["qkv"][i] for i in range(3)))
        return nn.layer_norm(nn.gelu(embedded + mixed), (8,), v["gain"], v["shift"])

    with rf.Program() as program:
        v = declare(params, feed)
        embedded = rf.nn.embedding(v["ids"], v["table"])
        encoded = encode(rf.nn, v, embedded)

        def head(weight):
            logits = encoded @ weight
            selected = rf.take(logits, rf.asarray(np.array([0])), axis=2)
            return [rf.nn.sigmoid(logits), *rf.gradients(selected, [embedded])]

        fetch = rf.cond(v["task"] == 1, lambda: head(v["head1"]), lambda: head(v["head0"]))  # 6 or 4 labels

    t = tensors(params, feed)
    embedded = tf.embedding(t["ids"], t["table"])
    logits = encode(tf, t, embedded) @ t[f"head{task}"]
    want = [logits.sigmoid(), *torch.autograd.grad(logits[:, :, 0].sum(), embedded)]
    check(run(program, fetch, **feed), numbers(want))


def test_every_weight_of_a_clipped_super_resolution_network_has_its_gradient():
    params = draw(skip=(12, 3, 5, 5), head=(4, 12, 3, 3), up=(8, 4, 3, 3), down=(4, 8, 3, 3), tail=(12, 4, 3, 3))
    feed = draw(1.0, low=(2, 3, 6, 6), high=(2, 3, 12, 12))

    def loss_of(nn, clip, v):
        def conv(x, name):
            return clip(nn.conv2d(x, v[name], padding=params[name].shape[2] // 2), 1.0)

        skip = conv(v["low"], "skip")
        x = conv(skip, "head")
        x = x + conv(nn.relu(conv(x, "up")), "down")
        return nn.mse_loss(nn.pixel_shuffle(conv(x, "tail"), 2) + nn.pixel_shuffle(skip, 2), v["high"])

    with rf.Program() as program:
        rf.append_backward(loss_of(rf.nn, rf.nn.clip_by_norm, declare(params, feed)))
    t = tensors(params, feed)
    loss = loss_of(tf, lambda x, limit: x * limit / x.norm().clamp(min=limit), t)
    check(
        run(program, [f"{k}@GRAD" for k in params], **feed), numbers(torch.autograd.grad(loss, [t[k] for k in params]))
    )


def test_a_gradient_penalty_alone_trains_a_critic_with_batch_norm_and_pooling():
    params = draw(c=(4, 1, 3, 3), cb=(4,), gain=(4,), shift=(4,), f=(36, 1), fb=(1,))
    feed = draw(1.0, real=(3, 1, 8, 8), fake=(3, 1, 8, 8), alpha=(3, 1, 1, 1))

    def penalty_of(xp, nn, v, gradient):
        mixed = gradient.watch(v["alpha"] * v["real"] + (1 - v["alpha"]) * v["fake"])
        x = nn.batch_norm(nn.conv2d(mixed, v["c"], v["cb"]), None, None, v["gain"], v["shift"], training=True)
        score = xp.reshape(nn.max_pool2d(nn.leaky_relu(x, 0.2), 2), (-1, 36)) @ v["f"] + v["fb"]
        slope = xp.reshape(gradient(score, mixed), (-1, 64))
        return xp.mean(xp.square(xp.sqrt(xp.sum(xp.square(slope), axis=1) + 1e-16) - 1.0))

    with rf.Program() as program:
        rf.optim.SGD(lr=1.0).minimize(penalty_of(rf, rf.nn, declare(params, feed), RefluentGradient()))
    scope = rf.Scope()
    run(program, [], scope, **feed)

    t = tensors(params, feed)
    want = torch.autograd.grad(
        penalty_of(torch, tf, t, TorchGradient()), [t[k] for k in params], materialize_grads=True
    )
    check([params[k] - scope[k] for k in params], numbers(want))


def test_a_gan_takes_its_critic_step_with_a_penalty_and_then_its_generator_step():
    params = draw(g=(3, 3, 3, 3), gb=(3,), d=(3, 6, 1, 1), db=(3,))
    feed = draw(1.0, a=(2, 3, 8, 8), b=(2, 3, 8, 8), alpha=(2, 1, 1, 1))

    def both_steps(xp, nn, v, gradient, minimize):
        fake = xp.tanh(nn.conv2d(v["a"], v["g"], v["gb"], padding=1))
        pair = xp.concat([v["a"], fake], axis=1)
        mixed = gradient.watch(xp.concat([v["a"], v["alpha"] * v["a"] + (1 - v["alpha"]) * fake], axis=1))
        slope = xp.reshape(gradient(nn.conv2d(mixed, v["d"], v["db"]), mixed), (-1, 6 * 64))
        penalty = 10 * xp.mean((xp.linalg.vector_norm(slope + 1e-16, axis=1) - 1) ** 2)
        critic_loss = xp.mean(nn.conv2d(gradient.stop(pair), v["d"], v["db"]) ** 2) + penalty
        minimize(critic_loss, ["d", "db"])
        generator_loss = nn.l1_loss(fake, v["b"]) + xp.mean((nn.conv2d(pair, v["d"], v["db"]) - 1) ** 2)
        minimize(generator_loss, ["g", "gb"])
        return [critic_loss, generator_loss]

    with rf.Program() as program:
        v = declare(params, feed)
        fetch = both_steps(
            rf, rf.nn, v, RefluentGradient(),
            lambda loss, names: rf.optim.Adam(lr=0.01).minimize(loss, parameters=[v[k] for k in names]),
        )  # fmt: skip

    t, scope = tensors(params, feed), rf.Scope()
    adam = {k: torch.optim.Adam([t[k]], lr=0.01) for k in params}

    def torch_minimize(loss, names):
        for k, grad in zip(names, torch.autograd.grad(loss, [t[k] for k in names])):
            t[k].grad = grad
            adam[k].step()

    for _ in range(3):
        want = both_steps(torch, tf, t, TorchGradient(), torch_minimize)
        check(run(program, fetch, scope, **feed), numbers(want))
    check([scope[k] for k in params], numbers(t[k] for k in params))


class RefluentGradient:
    watch = staticmethod(lambda x: x)
    stop = staticmethod(lambda x: rf.stop_gradient(x))

    def __call__(self, y, x):
        return rf.gradients(y, [x])[0]


class TorchGradient:
    watch = staticmethod(torch.Tensor.requires_grad_)
    stop = staticmethod(torch.detach)

    def __call__(self, y, x):
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]
