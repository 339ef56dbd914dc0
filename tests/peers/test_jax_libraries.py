"""Diffrax, Equinox, NumPyro and Optax, imported as they are."""

import subprocess
import sys

import diffrax
import equinox
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
import optimistix
import pytest
import refluent as rf
from jax.experimental.ode import odeint
from jax_support import ours, same, slope
from manual import ROOT
from numpyro import distributions

HALF = np.float64(0.5)


def decay(solver, **options):
    """y' = -k y y from 1, at time 2: 1 / (1 + 2 k)."""

    def final(rate):
        term, control = diffrax.ODETerm(lambda t, y, k: -k * y * y), diffrax.PIDController(1e-9, 1e-9)
        return diffrax.diffeqsolve(term, solver, 0, 2, 0.1, 1.0, rate, stepsize_controller=control, **options).ys[-1]

    return final


@pytest.mark.parametrize(
    ("final", "orders"),
    [
        (decay(diffrax.Tsit5()), 2),
        (decay(diffrax.Kvaerno5()), 2),
        (decay(diffrax.Dopri5(), adjoint=diffrax.BacksolveAdjoint()), 1),
        (lambda rate: odeint(lambda y, t: -rate * y * y, 1.0, jnp.array([0.0, 2.0]), rtol=1e-10, atol=1e-10)[-1], 2),
    ],
    ids=["explicit", "implicit", "adjoint", "odeint"],
)
def test_solvers_give_the_closed_forms_derivatives(final, orders):
    derivative = rf.from_jax(final) if orders == 1 else rf.grad(rf.from_jax(final))
    got = rf.jit(rf.value_and_grad(derivative))(HALF)
    np.testing.assert_allclose(got, [0.5, -0.5, 1][orders - 1 : orders + 1], 1e-4)


def test_each_member_of_a_batch_takes_its_own_steps():
    rates = np.array([0.1, 5, 50])
    got = rf.jit(rf.vmap(rf.grad(rf.from_jax(decay(diffrax.Tsit5())))))(rates)
    np.testing.assert_allclose(got, -2 / (1 + 2 * rates) ** 2, 1e-5)


def test_a_solve_that_fails_has_no_gradient_either():
    with pytest.raises(rf.Error, match="maximum number of solver steps"):
        slope(decay(diffrax.Tsit5(), max_steps=3))(HALF)


def test_the_example(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/export_diffrax.py", "solve.pb"], cwd=tmp_path, check=True)
    command = "refluent run solve.pb --feed rates=[0.5,0.25] --out result.npz"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    # The second species is k0 (exp(-k0 t) - exp(-k1 t)) / (k1 - k0).
    exact = jax.value_and_grad(lambda k: k[0] * (jnp.exp(-3 * k[0]) - jnp.exp(-3 * k[1])) / (k[1] - k[0]))
    result = np.load(tmp_path / "result.npz")
    same((result["output.amount"], result["output.gradient"]), exact(np.array([0.5, 0.25])), 1e-6)


def test_a_module_of_equinox_is_a_container_with_named_leaves():
    keys = jax.random.split(jax.random.key(0), 3)
    model = [equinox.nn.Conv1d(2, 3, 2, key=keys[0]), equinox.nn.GRUCell(3, 4, key=keys[1]), equinox.nn.LayerNorm(4)]

    def loss(model, x, key):
        features = equinox.nn.Dropout(0.3)(model[0](x), key=key)
        state, _ = jax.lax.scan(lambda state, row: (model[1](row, state), None), jnp.zeros(4), features.T)
        return (model[2](state) ** 3).sum()

    arguments = model, np.linspace(-1, 1, 12).reshape(2, 6), keys[2]
    same(slope(loss)(*arguments), jax.jit(jax.grad(loss))(*arguments))
    assert ours(loss).program(*arguments).inputs[0].name == "model.0.weight"


def test_a_least_squares_fit_is_differentiated_implicitly():
    def fitted(heights):
        solver, times = optimistix.LevenbergMarquardt(1e-12, 1e-12), np.arange(4.0)
        return optimistix.least_squares(
            lambda p, y: jnp.exp(p[0]) + p[1] * times - y, solver, jnp.ones(2), heights
        ).value[1]

    same(slope(fitted)(np.array([1.0, 2.1, 2.9, 4.2])), np.array([-0.3, -0.1, 0.1, 0.3]))


def test_numpyro_samples_what_it_does_in_jax():
    def model():
        spread = numpyro.sample("spread", distributions.Gamma(2.0, 1.0))
        mix = numpyro.sample("mix", distributions.Dirichlet(jnp.ones(3)))
        numpyro.sample("seen", distributions.StudentT(1 + spread, mix, spread), obs=jnp.array([0.3, -1.0, 2.0]))

    kernel = numpyro.infer.NUTS(model)
    first = kernel.init(jax.random.PRNGKey(0), 5)

    def chain(state):
        return jax.lax.fori_loop(0, 8, lambda _, state: kernel.sample(state, (), {}), state).z

    same(ours(chain)(first), jax.jit(chain)(first), 1e-6)


def test_optax_trains_as_it_does_in_jax():
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.cosine_decay_schedule(0.1, 10)))

    def step(params, state):
        updates, state = optimizer.update(jax.grad(lambda p: jnp.cos(p["w"]).sum())(params), state, params)
        return optax.apply_updates(params, updates), state

    params, compiled = {"w": np.array([0.5, 1.0, 2.0])}, ours(step)
    got = want = params, optimizer.init(params)
    for _ in range(3):
        got, want = compiled(*got), jax.jit(step)(*want)
    same(got, want, 1e-6)
