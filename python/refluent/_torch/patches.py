"""Replaces the parts of PyTorch that no mode sees, for as long as any thread traces. Other threads notice nothing."""

import builtins
import contextlib
import importlib.machinery
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from refluent._torch import autograd, private, transforms
from refluent._torch.tensors import Unknown, value_of
from refluent._torch.trace import active, current

type Function = Callable[..., Any]

_OWN_LAYERS = os.path.dirname(torch.nn.modules.__file__)
_ABSENT = object()


def _call_module(original: Function, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    trace = current()
    code = getattr(module.forward, "__code__", None)
    is_own = code is not None and code.co_filename.startswith(_OWN_LAYERS)
    with trace.having(module_path=trace.enter_module(module), is_in_own_layer=is_own):
        if private.has_gradient_hooks(module):
            trace.refuse("a module's backward hook cannot be kept. Use register_hook on a tensor in its forward")
        return original(module, *args, **kwargs)


def _save_hooks(original: Function, hooks: Any) -> Any:
    if not isinstance(hooks, torch.autograd.graph.save_on_cpu):
        current().refuse("saved_tensors_hooks may change a gradient, and cannot be kept")
    return original(hooks)


def _is_causal(original: Function, mask: Any, is_causal: bool | None = None, size: Any = None) -> Any:
    is_known = mask is None or (value_of(mask).is_known and not isinstance(size, torch.SymInt))
    return original(mask, is_causal, size) if is_known else is_causal is True


def _look_up(function: Any, name: str) -> Any:
    """Catches PyTorch's compiled `apply`, which a name that was bound before tracing still leads to."""
    trace = current()
    if name == private.LOOKED_UP_FIRST:
        trace.applying = function, torch.is_grad_enabled()
    elif name == "forward" and trace.applying is not None and trace.applying[0] is function:
        is_recorded, trace.applying = trace.applying[1], None

        def forward(*args: Any, **kwargs: Any) -> Any:
            with torch.set_grad_enabled(is_recorded):
                return autograd.apply(function, *(args if private.has_setup_context(function) else args[1:]), **kwargs)

        return forward
    return type.__getattribute__(function, name)


def _length(sized: Any, /, _builtin: Function = len) -> Any:
    """Python's own insists on a number, which would fix an unknown size to its example."""
    return sized.shape[0] if type(sized) is Unknown and sized.ndim > 0 else _builtin(sized)


def _get_training(module: torch.nn.Module) -> Any:
    if "training" not in vars(module):
        raise AttributeError("training")  # A scripted module then looks further.
    training, trace = vars(module)["training"], active.trace
    if trace is None or not training:
        return training
    # PyTorch's own layers hand the flag to operators that a test clone knows of.
    if not sys._getframe(1).f_code.co_filename.startswith(_OWN_LAYERS) or isinstance(module, torch.nn.RReLU):
        trace.asked_for_mode = True
    return not trace.is_test


def _set_training(module: torch.nn.Module, training: bool) -> None:
    vars(module)["training"] = training


def _while_tracing(replacement: Function, original: Function) -> Function:
    return lambda *args, **kwargs: (original if active.trace is None else replacement)(*args, **kwargs)


def _replacement(name: str, original: Any) -> Any:
    if name == "training":
        return property(_get_training, _set_training)
    if name == "len":
        return _length
    replacements: dict[str, Function] = {
        "apply": autograd.apply,
        "look_up": _look_up,
        "checkpoint": autograd.checkpoint,
        "call_module": lambda *args, **kwargs: _call_module(original, *args, **kwargs),
        "save_hooks": lambda hooks: _save_hooks(original, hooks),
        # Two shortcuts of the transformer layers, which look at a mask's elements.
        "is_causal": lambda *args, **kwargs: _is_causal(original, *args, **kwargs),
        "has_fast_path": lambda: False,
    }
    function = _while_tracing(replacements.get(name) or getattr(transforms, name), original)
    return classmethod(function) if name == "apply" else function


class _Patches:
    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._undo = contextlib.ExitStack()

    def _install(self) -> None:
        if private.can_spare_compiler():
            sys.meta_path.insert(0, self)
            self._undo.callback(sys.meta_path.remove, self)
        else:
            # `torch.cond` and `torch.while_loop` compile their functions, unless they are told not to.
            self._undo.enter_context(torch.compiler.set_stance("force_eager"))
        for name, (owner, attribute) in (private.PATCHES | {"len": (builtins, "len")}).items():
            original = vars(owner).get(attribute, _ABSENT)
            fallback = private.ORIGINALS_OF_MISSING.get(name) if original is _ABSENT else original
            setattr(owner, attribute, _replacement(name, fallback))
            if original is _ABSENT:
                self._undo.callback(delattr, owner, attribute)
            else:
                self._undo.callback(setattr, owner, attribute, original)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Lifts the patches while the compiler is imported, since it keeps the functions that it finds."""
        if name != private.COMPILER:
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path, target)

        def execute(module: Any) -> None:
            del spec.loader.exec_module
            with self._lock, private.untraced():
                self._undo.close()
                try:
                    spec.loader.exec_module(module)
                    vars(torch)[name.removeprefix("torch.")] = module
                finally:
                    self._install()

        spec.loader.exec_module = execute
        return spec

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if self._users == 1:
                    self._install()
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._undo.close()


patched = _Patches()
