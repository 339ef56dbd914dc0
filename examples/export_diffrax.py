"""Exports a Diffrax solve with its gradient, as a program that needs neither Python nor XLA.

python export_diffrax.py solve.pb
refluent run solve.pb --feed 'rates=[0.5,0.25]'
"""

import sys
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import refluent as rf

jax.config.update("jax_enable_x64", True)


def decay_chain(time: Any, amounts: Any, rates: Any) -> Any:
    flows = rates * amounts
    return jnp.array([-flows[0], flows[0] - flows[1]])


def second_species(rates: Any) -> Any:
    """How much there is after three units of time. This is plain JAX."""
    term, control = diffrax.ODETerm(decay_chain), diffrax.PIDController(rtol=1e-9, atol=1e-9)
    solution = diffrax.diffeqsolve(
        term, diffrax.Tsit5(), 0, 3, 0.1, jnp.array([1.0, 0]), rates, stepsize_controller=control
    )
    return solution.ys[-1, 1]


def sensitivity(rates: rf.Variable) -> dict[str, rf.Variable]:
    amount, gradient = rf.value_and_grad(rf.from_jax(second_species))(rates)
    return {"amount": amount, "gradient": gradient}


if __name__ == "__main__":
    rf.jit(sensitivity).program(np.ones(2)).save(sys.argv[1])
