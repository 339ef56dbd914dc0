"""Turns a workload into a step function and a parameter reader, once for each system under comparison.

Every peer gets the form that a user who cares about speed would write: PyTorch its fused LSTM,
attention and Adam, JAX one jitted step with donated state.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
from workloads import Arrays, Workload

Runner = tuple[Callable[[], np.ndarray], Callable[[], Arrays]]
RATE, BETA1, BETA2, EPSILON = 1e-4, 0.9, 0.999, 1e-8


def _with_grad(F: SimpleNamespace) -> SimpleNamespace:
    """`F.value_and_grad(f, x)` is `f(x)` and the gradient of its sum; `F.grad` is the latter."""
    F.grad = lambda f, x: F.value_and_grad(f, x)[1]
    return F


def _pick(module: object, names: str) -> dict:
    return {name: getattr(module, name) for name in names.split() if hasattr(module, name)}


def refluent(work: Workload, device: str) -> Runner:
    import refluent as rf

    def value_and_grad(f, x, has_aux=False):
        x = rf.identity(x)
        result = f(x)
        return result, rf.gradients(result[0] if has_aux else result, [x])[0]

    F = SimpleNamespace(
        **_pick(rf, "tanh sqrt minimum sum mean reshape concat permute_dims zeros scan cond while_loop"),
        **_pick(rf, "exp log max stack pad stop_gradient linalg vmap"),
        open_loop=rf.while_loop,
        open_slope=lambda f, x: value_and_grad(f, x)[1],
        solve_lower=lambda factor, b: rf.linalg.solve_triangular(factor, b, upper=False),
        **_pick(rf.nn, "relu leaky_relu gelu sigmoid softmax conv2d embedding cross_entropy"),
        **_pick(rf.nn, "pixel_shuffle clip_by_norm"),
        attention=lambda *args: rf.nn.scaled_dot_product_attention(*args),
        layer_norm=lambda x, gain, shift: rf.nn.layer_norm(x, gain.shape, gain, shift),
        lstm=lambda *args: rf.nn.lstm(*args)[0],
        value_and_grad=value_and_grad,
    )
    with rf.Program() as program:
        params = {k: rf.parameter(k, v.shape, v.dtype.name, init=v) for k, v in work.params.items()}
        batch = {k: rf.data(k, v.shape, v.dtype.name) for k, v in work.batch.items()}
        result = work.objective(_with_grad(F), params, batch)
        if work.trains:
            rf.optim.Adam(lr=RATE).minimize(result)
    executor, scope = rf.Executor(device), rf.Scope()
    return (
        lambda: executor.run(program, feed=work.batch, fetch=[result], scope=scope)[0],
        lambda: {k: scope[k] for k in params},
    )


def pytorch(work: Workload, device: str, compiled: bool = False) -> Runner:
    import torch
    from torch.nn import functional

    def scan(body, carry, xs):
        rows = []
        for x in zip(*(t.unbind(0) for t in xs)):
            carry, ys = body(carry, list(x))
            rows.append(ys)
        return carry, [torch.stack(column) for column in zip(*rows)]

    def while_loop(keep_going, body, state):
        while keep_going(*state):
            state = body(*state)
        return state

    def value_and_grad(f, x, has_aux=False):
        if compiled:  # torch.compile takes higher orders only in this form
            y, pull, *aux = torch.func.vjp(f, x, has_aux=has_aux)
            return (y, aux[0]) if has_aux else y, pull(torch.ones_like(y))[0]
        x = x if x.requires_grad else x.detach().requires_grad_()
        result = f(x)
        y = result[0] if has_aux else result
        return result, torch.autograd.grad(y, x, torch.ones_like(y), create_graph=work.trains)[0]

    def lstm(xs, h, c, w_ih, w_hh, bias):
        weights = [w_ih, w_hh, bias, torch.zeros_like(bias)]
        return torch.lstm(xs, (h[None], c[None]), weights, True, 1, 0.0, True, False, False)[0]

    F = SimpleNamespace(
        **_pick(torch, "tanh sqrt minimum sum mean reshape concat sigmoid"),
        **_pick(functional, "relu leaky_relu gelu conv2d embedding cross_entropy pixel_shuffle"),
        permute_dims=torch.permute,
        zeros=functools.partial(torch.zeros, device=device),
        softmax=lambda x, axis: torch.softmax(x, axis),
        attention=functional.scaled_dot_product_attention,
        layer_norm=lambda x, gain, shift: functional.layer_norm(x, gain.shape, gain, shift),
        clip_by_norm=lambda x, limit: x * (limit / torch.linalg.vector_norm(x).clamp(min=limit)),
        cond=lambda flag, yes, no: yes() if flag else no(),
        scan=scan,
        while_loop=while_loop,
        lstm=lstm,
        value_and_grad=value_and_grad,
    )
    params = {k: torch.tensor(v, device=device, requires_grad=work.trains) for k, v in work.params.items()}
    objective = functools.partial(work.objective, _with_grad(F))
    objective = torch.compile(objective) if compiled else objective
    adam = torch.optim.Adam(params.values(), lr=RATE, fused=True) if work.trains else None

    def step():
        result = objective(params, {k: torch.from_numpy(v).to(device) for k, v in work.batch.items()})
        if adam:
            adam.zero_grad()
            result.backward(inputs=list(params.values()))
            adam.step()
        return result.detach().cpu().numpy()

    return step, lambda: {k: v.detach().cpu().numpy() for k, v in params.items()}


def jax_jit(work: Workload, device: str, imported: bool = False) -> Runner:
    import jax
    import jax.numpy as jnp
    from jax import lax

    def while_loop(keep_going, body, state, bound=160):
        # JAX has no reverse mode through lax.while_loop. Users guess a bound and scan up to it.
        def step(state, _):
            return lax.cond(keep_going(*state), lambda: body(*state), lambda: state), None

        return lax.scan(step, state, length=bound)[0]

    def value_and_grad(f, x, has_aux=False):
        y, pull, *aux = jax.vjp(f, x, has_aux=has_aux)
        return (y, aux[0]) if has_aux else y, pull(jnp.ones_like(y))[0]

    def conv2d(x, w, bias, stride=1, padding=0):
        return (
            lax.conv(jnp.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2), w, (stride,) * 2, "VALID")
            + bias[:, None, None]
        )

    def pixel_shuffle(x, r):
        n, c, h, w = x.shape
        return x.reshape(n, c // r**2, r, r, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, -1, h * r, w * r)

    def layer_norm(x, gain, shift):
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + shift

    def lstm(xs, h, c, w_ih, w_hh, bias):
        def step(carry, projected):
            i, f, g, o = jnp.split(projected + carry[0] @ w_hh.T, 4, axis=1)
            c = jax.nn.sigmoid(f) * carry[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        return lax.scan(step, (h, c), xs @ w_ih.T + bias)[1]

    F = SimpleNamespace(
        **_pick(jnp, "tanh sqrt minimum sum mean reshape concat permute_dims zeros"),
        **_pick(jax.nn, "relu leaky_relu sigmoid softmax"),
        **_pick(jnp, "exp log max stack pad linalg"),
        **_pick(lax, "scan cond stop_gradient"),
        vmap=jax.vmap,
        open_loop=lambda going, body, state: lax.while_loop(lambda s: going(*s), lambda s: body(*s), state),
        open_slope=lambda f, x: jax.jacfwd(f)(x),  # Forward mode, which JAX has for a loop with no bound.
        solve_lower=functools.partial(jax.scipy.linalg.solve_triangular, lower=True),
        gelu=functools.partial(jax.nn.gelu, approximate=False),
        embedding=lambda ids, table: table[ids],
        cross_entropy=lambda z, labels: -jnp.take_along_axis(jax.nn.log_softmax(z), labels[:, None], 1).mean(),
        attention=lambda q, k, v: jax.nn.softmax(q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5) @ v,
        clip_by_norm=lambda x, limit: x * (limit / jnp.maximum(jnp.sqrt(jnp.sum(x * x)), limit)),
        conv2d=conv2d,
        pixel_shuffle=pixel_shuffle,
        layer_norm=layer_norm,
        while_loop=while_loop,
        lstm=lstm,
        value_and_grad=value_and_grad,
    )
    objective = functools.partial(work.objective, _with_grad(F))
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", any(v.dtype == np.float64 for v in work.params.values()))
    if imported:  # The same JAX function, differentiated and run by Refluent.
        import refluent as rf

        if work.loss:
            gradient = rf.jit(rf.grad(rf.from_jax(functools.partial(work.loss, F))), device=device)
            return lambda: gradient(work.params["wrt"], work.batch), lambda: work.params
        assert not work.trains
        function = rf.jit(rf.from_jax(objective), device=device)
        return lambda: function(work.params, work.batch), lambda: work.params
    params = jax.tree.map(jnp.array, work.params)
    if not work.trains:
        run = jax.jit(objective)
        return lambda: np.asarray(run(params, work.batch)), lambda: work.params

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state, batch):
        params, m, v, t = state
        loss, grads = jax.value_and_grad(objective)(params, batch)
        m = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, m, grads)
        v = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, v, grads)
        rate, scale = RATE / (1 - BETA1**t), lax.rsqrt(1 - BETA2**t)
        params = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) * scale + EPSILON), params, m, v)
        return (params, m, v, t + 1), loss

    state = (params, *(jax.tree.map(jnp.zeros_like, params) for _ in "mv"), jnp.ones(()))

    def step():
        nonlocal state
        state, loss = jax.block_until_ready(train(state, work.batch))
        return np.asarray(loss)

    return step, lambda: jax.tree.map(np.asarray, state[0])


BACKENDS = {
    "refluent": refluent,
    "torch": pytorch,
    "torch.compile": functools.partial(pytorch, compiled=True),
    "jax": jax_jit,
    "refluent.from_jax": functools.partial(jax_jit, imported=True),
}
