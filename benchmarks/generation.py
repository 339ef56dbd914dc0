#!/usr/bin/env python3
"""Times the program of examples/generate.py against transformers' `generate`, once their tokens agree.

    python generation.py [--model NAME] [--count N] [--capacity N] [--at-least 1.5]

The two take turns, so a noisy machine slows them alike.
"""

import argparse
import runpy
import statistics
import sys
import time
from pathlib import Path

import refluent as rf
import transformers

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
PROMPT = "A gradient is right, or it is refused with the reason. That holds at any order, and"
ROUNDS = 5
# Long enough for the other system's idle threads to stop spinning.
PAUSE_SECONDS = 0.25


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=EXAMPLE["MODEL"])
    parser.add_argument("--count", type=int, default=64, help="new tokens")
    parser.add_argument("--capacity", type=int, default=EXAMPLE["CAPACITY"])
    parser.add_argument("--at-least", type=float, default=0, help="fail if the speed-up is less")
    arguments = parser.parse_args()

    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model)
    prompt = transformers.AutoTokenizer.from_pretrained(arguments.model)(PROMPT, return_tensors="pt")
    program, executor = EXAMPLE["decoder"](model, arguments.capacity), rf.Executor()
    feed = {"prompt": prompt.input_ids[0].numpy(), "count": arguments.count}
    options = {"max_new_tokens": arguments.count, "do_sample": False, "pad_token_id": model.config.eos_token_id}
    decoders = [
        lambda: executor.run(program, feed, "tokens").tolist(),
        lambda: model.generate(**prompt, **options)[0, len(feed["prompt"]) :].tolist(),
    ]
    tokens = decoders[0]()
    if tokens != decoders[1]():
        sys.exit("the tokens differ")

    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for decode, own in zip(decoders, times):
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            decode()
            own.append(time.perf_counter() - start)
    ours, theirs = (1e3 * statistics.median(own) / len(tokens) for own in times)
    print(f"{len(tokens)} tokens: {ours:.2f} ms each, generate {theirs:.2f} ms, speed-up {theirs / ours:.2f}")
    return int(theirs / ours < arguments.at_least)


if __name__ == "__main__":
    sys.exit(main())
