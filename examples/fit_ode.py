"""Fits a predator-prey model to noisy counts, with error bars on its rates, and draws it: fit_ode.py [PICTURE]"""

import sys

import numpy as np
import refluent as rf
import scipy.optimize
from matplotlib.figure import Figure
from numpy.typing import NDArray

NAMES = ["birth", "predation", "feeding", "death"]
TRUE_RATES = np.array([1.1, 0.4, 0.1, 0.4])
START = [10.0, 3.0]
STEP, STEPS, STEPS_PER_COUNT = 0.05, 600, 25


def solve(rates: rf.Variable) -> rf.Variable:
    """Both populations after each of Runge and Kutta's steps."""

    def slope(y: rf.Variable) -> rf.Variable:
        return y * rf.stack([rates[0] - rates[1] * y[1], rates[2] * y[0] - rates[3]])

    def step(y: rf.Variable, _: None) -> tuple[rf.Variable, rf.Variable]:
        first = slope(y)
        second = slope(y + STEP / 2 * first)
        third = slope(y + STEP / 2 * second)
        y = y + STEP / 6 * (first + 2 * second + 2 * third + slope(y + STEP * third))
        return y, y

    populations: rf.Variable = rf.func.scan(step, rf.asarray(START), length=STEPS)[1]
    return populations


def chi_squared(log_rates: rf.Variable, counts: rf.Variable, errors: rf.Variable) -> rf.Variable:
    return (((solve(rf.exp(log_rates))[::STEPS_PER_COUNT] - counts) / errors) ** 2).sum()


@rf.jit
def uncertainties(log_rates: rf.Variable, counts: rf.Variable, errors: rf.Variable) -> list[rf.Variable]:
    """The standard errors of the rates and of the curves, from the curvature at the best fit."""
    covariance = rf.linalg.inv(rf.func.hessian(chi_squared)(log_rates, counts, errors) / 2)
    sensitivity = rf.jacfwd(lambda logarithms: solve(rf.exp(logarithms)))(log_rates)
    of_curves = rf.einsum("tsi,ij,tsj->ts", sensitivity, covariance, sensitivity)
    return [rf.exp(log_rates) * rf.sqrt(rf.linalg.diagonal(covariance)), rf.sqrt(of_curves)]


def draw(path: str, *columns: NDArray[np.float64]) -> None:
    times = STEP * np.arange(1, STEPS + 1)
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, curve, spread, counts, errors in zip(["Prey", "Predators"], *(each.T for each in columns)):
        [line] = axes.plot(times, curve, label=name)
        axes.fill_between(times, curve - 2 * spread, curve + 2 * spread, color=line.get_color(), alpha=0.25, lw=0)
        axes.errorbar(times[::STEPS_PER_COUNT], counts, errors, fmt=".", color=line.get_color())
    axes.set(xlabel="Time", ylabel="Population", title="Counts, and the fit within two standard errors")
    figure.legend(loc="outside right upper")
    figure.savefig(path)


def main() -> None:
    truth = rf.jit(solve)(TRUE_RATES)[::STEPS_PER_COUNT]
    errors = 0.2 + 0.1 * truth
    counts = truth + errors * np.random.default_rng(0).standard_normal(truth.shape)

    fit = rf.jit(rf.value_and_grad(chi_squared))
    best = scipy.optimize.minimize(fit, np.log([1.0, 0.35, 0.12, 0.45]), (counts, errors), "L-BFGS-B", jac=True)
    rates, (of_rates, of_curves) = np.exp(best.x), uncertainties(best.x, counts, errors)
    for name, rate, error, true in zip(NAMES, rates, of_rates, TRUE_RATES):
        print(f"{name}: {rate:.3f} ± {error:.3f}, truly {true}")
    print(f"chi-squared per degree of freedom: {best.fun / (counts.size - rates.size):.2f}")
    draw(sys.argv[1] if len(sys.argv) > 1 else "fit_ode.png", rf.jit(solve)(rates), of_curves, counts, errors)


if __name__ == "__main__":
    main()
