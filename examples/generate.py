"""Saves a language model of transformers as one program that decodes greedily, for `refluent run`.

Usage: generate.py FOLDER [PROMPT]
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import refluent as rf
import torch
import transformers

MODEL = "distilbert/distilgpt2"
CAPACITY = 256


class Cache:
    """Each layer's keys and then its values, as [capacity, heads, width], so that a token is one row to write."""

    def __init__(self, tensors: list[torch.Tensor], positions: torch.Tensor) -> None:
        self.tensors, self.positions = list(tensors), positions

    def update(self, keys: torch.Tensor, values: torch.Tensor, layer: int, **_: Any) -> list[torch.Tensor]:
        for place, new in enumerate((keys, values), 2 * layer):
            self.tensors[place] = self.tensors[place].index_copy(0, self.positions, new[0].transpose(0, 1))
        return [tensor.transpose(0, 1)[None] for tensor in self.tensors[2 * layer : 2 * layer + 2]]


class Step(torch.nn.Module):
    """Reads some tokens into the cache, and gives the likeliest next one."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, start: torch.Tensor, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        positions = start + torch.arange(ids.shape[0])
        cache, mask = Cache(tensors, positions), torch.arange(len(tensors[0])) <= positions[:, None]
        inputs = {"input_ids": ids[None], "position_ids": positions[None], "attention_mask": mask[None, None]}
        return [self.model(**inputs, cache=cache, logits_to_keep=1).logits[0, -1].argmax(), *cache.tensors]


def decoder(model: Any, capacity: int) -> rf.Program:
    """From "prompt" and "count" it gives "tokens": that many new ones, or fewer if the text ends."""
    config, step = model.config, rf.from_torch(Step(model).eval().requires_grad_(False))
    if not 1 < capacity <= config.max_position_embeddings:
        raise ValueError(f"the capacity must be from 2 to {config.max_position_embeddings}, the model's longest text")
    with rf.Program("generate") as program:
        prompt, count = rf.data("prompt", [None], "int64"), rf.data("count", [], "int64")
        length = rf.shape(prompt)[0]
        prompt = rf.check(prompt, length > 0, "the prompt is empty")
        prompt = rf.check(prompt, length < capacity, f"the prompt must be shorter than the capacity of {capacity}")
        start = rf.check(rf.asarray(0), count > 0, "the count must be positive")
        start = rf.check(start, count <= capacity - length, f"the prompt and count exceed the capacity of {capacity}")

        heads = config.num_attention_heads
        empty = [rf.zeros((capacity, heads, config.hidden_size // heads)) for _ in range(2 * config.num_hidden_layers)]
        # The model's Python asks whether there is only one token, so each answer has a trace.
        first, *cache = rf.cond(
            length == 1, lambda: step(rf.reshape(prompt, [1]), start, empty), lambda: step(prompt, start, empty)
        )

        def goes_on(position: rf.Variable, token: rf.Variable, *_: rf.Variable) -> rf.Variable:
            return (position + 1 - length < count) & (token != config.eos_token_id)

        def advance(position: rf.Variable, token: rf.Variable, *cache: rf.Variable) -> Any:
            following, *written = step(token[None], position, list(cache))
            return [position + 1, following, *written], [following]

        _, [rest] = rf.while_loop(goes_on, advance, [length, first, *cache], collect=True)
        program.outputs = [rf.concat([first[None], rest], name="tokens")]
    return program


def main(folder: Path, text: str = "The gradient of a loop is") -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    program = decoder(transformers.AutoModelForCausalLM.from_pretrained(MODEL), CAPACITY)
    prompt = np.array(tokenizer.encode(text))
    [tokens] = rf.Executor().run(program, {"prompt": prompt, "count": np.array(24)}, program.outputs)
    print(text + tokenizer.decode(tokens))

    folder.mkdir(parents=True, exist_ok=True)
    program.save(folder / "generate.pb")
    np.save(folder / "prompt.npy", prompt)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *sys.argv[2:])
