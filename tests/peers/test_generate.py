"""examples/generate.py gives the tokens of transformers' greedy search, here for a tiny GPT-2 with random weights."""

import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import refluent as rf
import torch
import transformers

EXAMPLES = Path(__file__).parents[2] / "examples"
CAPACITY, END = 24, 21
decoder = runpy.run_path(str(EXAMPLES / "generate.py"))["decoder"]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"vocab_size": 40, "n_positions": 32, "n_embd": 16, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=END, eos_token_id=END)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.fixture(scope="module")
def program(model):
    return decoder(model, CAPACITY)


def generate(model, prompt, count):
    ids = torch.tensor(prompt)[None]
    options = {"max_new_tokens": count, "do_sample": False, "pad_token_id": END}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


def test_it_decodes_as_generate_does_until_the_count_or_the_end_of_the_text(model, program):
    rng, executor, ends_early = np.random.default_rng(0), rf.Executor(), set()
    for length, count in [(1, 1), (1, 23), (23, 1), *((length, CAPACITY - length) for length in range(2, 14))]:
        prompt = rng.integers(0, 40, length)
        tokens = executor.run(program, {"prompt": prompt, "count": count}, "tokens").tolist()
        assert tokens == generate(model, prompt, count)
        ends_early.add(len(tokens) < count)
    assert ends_early == {False, True}


@pytest.mark.parametrize(
    ("length", "count", "reason"),
    [
        (0, 3, "the prompt is empty"),
        (CAPACITY, 1, "shorter than the capacity of 24"),
        (500, 1, "shorter than the capacity of 24"),
        (4, 21, "exceed the capacity of 24"),
        (4, 2**63 - 1, "exceed the capacity of 24"),
        (4, 0, "count must be positive"),
    ],
)
def test_what_does_not_fit_is_refused(program, length, count, reason):
    with pytest.raises(rf.Error, match=reason):
        rf.Executor().run(program, {"prompt": np.ones(length, "int64"), "count": count}, "tokens")


def test_a_step_does_not_copy_the_cache(model):
    def peak_bytes(capacity):
        return rf.profile(decoder(model, capacity), {"prompt": [1], "count": 4}, "tokens", steps=1).peak_bytes

    bytes_for_each_token = 2 * 2 * 16 * 4
    assert peak_bytes(32) - peak_bytes(8) < 1.6 * 24 * bytes_for_each_token


def test_the_file_decodes_with_the_command_of_the_readme(model, program, tmp_path):
    program.save(tmp_path / "generate.pb")
    np.save(tmp_path / "prompt.npy", [7, 8, 9])
    [command] = re.findall(r"refluent run generate\.pb.*", (EXAMPLES / "README.md").read_text())
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert np.load(tmp_path / "tokens.npy").tolist() == generate(model, [7, 8, 9], 20)
