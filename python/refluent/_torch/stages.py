"""Runs a program under PyTorch's autograd. Each backward pass is a further stage of the same program."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import refluent as rf
from refluent import _core
from refluent._floats import is_float
from refluent._torch import private
from refluent._torch.values import to_array, to_tensor

type Flags = tuple[bool, ...]


def _is_float(x: rf.Variable) -> bool:
    return is_float(x.dtype)


class Stage:
    """Some values of a program as a function of its inputs, and of the values that earlier stages have kept."""

    def __init__(
        self,
        executor: rf.Executor,
        inputs: list[rf.Variable],
        outputs: list[rf.Variable],
        needs_gradient: Flags,
        refuses_cuts: bool,
        given: Sequence[rf.Variable] = (),
    ) -> None:
        self._executor, self._inputs, self._outputs = executor, inputs, outputs
        self._needs_gradient, self._refuses_cuts, self._given = needs_gradient, refuses_cuts, list(given)
        self._program = outputs[0].program
        self._names = [x.name for x in inputs] + [f"kept@{place}" for place in range(len(given))]
        self._gradients: dict[tuple[Flags, Flags], tuple[Flags, list[rf.Variable], list[rf.Variable]]] = {}
        self._following: dict[tuple[Flags, Flags], Stage] = {}
        self._runnable: dict[bool, rf.Program] = {}
        self.has_gradient = tuple(map(_is_float, outputs))

    def find_constant_outputs(self) -> None:
        """Those that follow from no input that needs a gradient, but through `stop_gradient`, need none either."""
        sources = [x for x, needs in zip(self._inputs, self._needs_gradient) if needs]
        self.has_gradient = tuple(
            bool(sources) and _is_float(y) and not set(_core._verdicts([y], sources)) <= {"stopped", "unconnected"}
            for y in self._outputs
        )

    def _differentiate(self, weighted: Flags, wanted: Flags) -> tuple[Flags, list[rf.Variable], list[rf.Variable]]:
        """Which of the wanted inputs the weighted outputs depend on, the inputs for the weights, and the gradients."""
        if (weighted, wanted) not in self._gradients:
            targets = [y for y, is_weighted in zip(self._outputs, weighted) if is_weighted]
            verdicts = _core._verdicts(targets, self._inputs) if targets else ["unconnected"] * len(wanted)
            found = tuple(
                wants and verdict not in ("stopped", "unconnected") for wants, verdict in zip(wanted, verdicts)
            )
            sources = [x for x, is_found in zip(self._inputs, found) if is_found]
            with self._program as program:
                first = len(program.inputs)
                weights = [rf.data(f"cotangent@{first + i}", y.shape, y.dtype) for i, y in enumerate(targets)]
                slopes = rf.gradients(targets, sources, weights, not self._refuses_cuts) if sources else []
            self._gradients[weighted, wanted] = found, weights, slopes
        return self._gradients[weighted, wanted]

    @functools.cached_property
    def _kept(self) -> list[rf.Variable]:
        """What the fullest backward pass needs. Any other computes again whatever else it does."""
        try:
            slopes = self._differentiate(self.has_gradient, self._needs_gradient)[2]
        except rf.GradientError:
            return []  # The refusal is for the backward pass to give, if there is one.
        given = set(map(hash, self._given))
        return [x for x in _core._worth_keeping(self._outputs, slopes) if hash(x) not in given]

    def following(self, weighted: Flags, wanted: Flags) -> "tuple[Flags, Stage | None]":
        found, weights, slopes = self._differentiate(weighted, wanted)
        if slopes and (weighted, wanted) not in self._following:
            needs = self._needs_gradient + (True,) * len(weights)
            stage = Stage(self._executor, self._inputs + weights, slopes, needs, False, self._given + self._kept)
            self._following[weighted, wanted] = stage
        return found, self._following.get((weighted, wanted))

    def run(self, tensors: Sequence[torch.Tensor], seed: int | None, keeps: bool) -> list[torch.Tensor]:
        """The outputs, and then what it keeps. Arrays share their memory with the tensors, both ways."""
        fetch = self._outputs + self._kept if keeps else self._outputs
        if keeps not in self._runnable:
            self._runnable[keeps] = _core._with_fed_values(self._program, self._given, self._names[len(self._inputs) :])
        feed = {name: x.detach() if x.is_cuda else to_array(x) for name, x in zip(self._names, tensors)}
        gpus = {x.device for x in tensors if x.is_cuda}
        private.rest_threads()
        # Nothing is committed, so the counter stands still, and every stage of one call draws alike from its seed.
        arrays = self._executor.run(self._runnable[keeps], feed, fetch, commit=False, seed=seed, on_device=bool(gpus))
        if not gpus:
            return list(map(to_tensor, arrays))
        results = list(map(torch.from_dlpack, arrays))
        if others := gpus - {results[0].device}:
            remedy = "Choose the process's GPU with CUDA_VISIBLE_DEVICES"
            raise rf.Error(f"a tensor is on {others.pop()}, but the device 'cuda' is {results[0].device}. {remedy}")
        return results

    def __call__(self, tensors: Sequence[torch.Tensor], seed: int | None, given: Sequence[torch.Tensor] = ()) -> Any:
        if private.has_tangents(tensors):
            raise rf.Error("to_torch and the back end take no dual tensors of forward_ad. Use rf.func.jvp instead")
        if torch.is_grad_enabled() and any(self.has_gradient) and any(x.requires_grad for x in tensors):
            return Refluent.apply(self, seed, given, *tensors)
        return self.run([*tensors, *given], seed, False)


class Refluent(torch.autograd.Function):
    """Its name is what a result's `grad_fn` shows."""

    @staticmethod
    def forward(
        context: Any, stage: Stage, seed: int | None, given: Sequence[torch.Tensor], *tensors: torch.Tensor
    ) -> Any:
        results = stage.run([*tensors, *given], seed, True)
        outputs, kept = results[: len(stage.has_gradient)], results[len(stage.has_gradient) :]
        context.stage, context.seed, context.count = stage, seed, len(tensors)
        context.save_for_backward(*tensors, *given, *kept)
        context.set_materialize_grads(False)
        context.mark_non_differentiable(*(y for y, has in zip(outputs, stage.has_gradient) if not has))
        return tuple(outputs)

    @staticmethod
    @torch.compiler.disable  # A compiled function may call `autograd.grad`, and would then compile this.
    def backward(context: Any, *cotangents: torch.Tensor | None) -> Any:
        wanted = tuple(node is not None and private.will_use_gradient(node) for node, _ in context.next_functions)
        found, stage = context.stage.following(tuple(weight is not None for weight in cotangents), wanted)
        saved, weights = context.saved_tensors, [weight for weight in cotangents if weight is not None]
        slopes = iter(stage([*saved[: context.count], *weights], context.seed, saved[context.count :]) if stage else ())
        return None, None, None, *(next(slopes).to(x.device) if is_found else None for x, is_found in zip(saved, found))


def seed_for(program: rf.Program) -> int | None:
    """From PyTorch's generator, so that `torch.manual_seed` and checkpoints repeat a program's draws."""
    return int(torch.randint(2**62, ())) if _core._draws(program) else None
