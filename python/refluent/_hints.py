"""What to write instead of a name that NumPy, SciPy, JAX or PyTorch has, and this package spells otherwise."""

import difflib
import functools
import importlib
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

_INSTEAD = {
    "refluent": {
        "absolute": "abs",
        "allclose": "all(abs(a - b) <= atol + rtol * abs(b))",
        "amax": "max",
        "amin": "min",
        "append": "concat",
        "arccos": "acos",
        "arccosh": "acosh",
        "arcsin": "asin",
        "arcsinh": "asinh",
        "arctan": "atan",
        "arctan2": "atan2",
        "arctanh": "atanh",
        "around": "round",
        "array": "asarray",
        "average": "mean",
        "bitwise_not": "bitwise_invert",
        "cat": "concat",
        "clamp": "clip",
        "column_stack": "stack(arrays, axis=1)",
        "concatenate": "concat",
        "cumprod": "cumulative_prod",
        "cumsum": "cumulative_sum",
        "diag": "linalg.diagonal(matrix), or eye(n) * vector",
        "dot": "matmul, vecdot or tensordot",
        "fabs": "abs",
        "fft": "a product with the matrix of the transform: there are no complex numbers",
        "hstack": "concat(arrays, axis=1), or for vectors concat(arrays)",
        "inner": "vecdot or tensordot",
        "invert": "bitwise_invert",
        "lax": "func",
        "left_shift": "bitwise_left_shift",
        "lgamma": "special.gammaln",
        "mod": "remainder",
        "nan_to_num": "where(isnan(x), 0, x)",
        "ndarray": "Variable",
        "norm": "linalg.vector_norm or linalg.matrix_norm",
        "power": "pow",
        "ravel": "reshape(x, -1)",
        "right_shift": "bitwise_right_shift",
        "rint": "round",
        "swapaxes": "x.swapaxes or moveaxis",
        "transpose": "permute_dims or x.T",
        "true_divide": "divide",
        "unique": "unique_values, unique_counts, unique_inverse or unique_all",
        "unsqueeze": "expand_dims",
        "vdot": "vecdot",
        "vstack": "concat(arrays), or for vectors stack(arrays)",
    },
    "refluent.linalg": {
        "cho_solve": "solve_triangular twice, the second time with transpose=True",
        "eig": "eigh for a symmetric matrix: there are no complex numbers",
        "eigvals": "eigvalsh for a symmetric matrix: there are no complex numbers",
        "expm": "matrix_exp",
        "lstsq": "pinv(a) @ b",
        "norm": "vector_norm or matrix_norm",
    },
    "refluent.random": {"rand": "uniform", "randint": "integers", "randn": "normal", "standard_normal": "normal"},
    "refluent.special": {"gamma": "exp(gammaln(x))", "lgamma": "gammaln", "loggamma": "gammaln", "psi": "digamma"},
}


def _missing(module: ModuleType, name: str) -> NoReturn:
    reason = f"module '{module.__name__}' has no attribute '{name}'"
    members = {key: value for key, value in vars(module).items() if not key.startswith("_")}
    homes = [key for key, value in members.items() if isinstance(value, ModuleType) and name in vars(value)]
    if not name.startswith("_"):
        instead = _INSTEAD[module.__name__].get(name) or " or ".join(f"{home}.{name}" for home in homes)
        if instead:
            reason += f". Use {instead}"
        elif close := difflib.get_close_matches(name, members, 1, 0.8):
            reason += f". Did you mean '{close[0]}'?"
    # With no name, Python adds no guess of its own.
    raise AttributeError(reason, name=None)


def _on_first_use(module: ModuleType, name: str) -> np.dtype[Any]:
    if module.__name__ != "refluent" or name != "bfloat16":
        _missing(module, name)
    # Most programs never need it, and should not wait for the import.
    dtype: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    return dtype


def add_hints(package: ModuleType) -> None:
    for name in _INSTEAD:
        module = functools.reduce(getattr, name.split(".")[1:], package)
        vars(module)["__getattr__"] = functools.partial(_on_first_use, module)
