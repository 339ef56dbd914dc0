"""Learns to spell words backwards, with a GRU encoder over rows of different lengths and a decoder with attention.

Training steps through the right answer in a `scan`. Decoding feeds the same step its own output in a `while_loop`,
which ends when every row has ended.
"""

import numpy as np
import refluent as rf
from sample_data import Arrays, words

ALPHABET, END, PADDING = ".abcdefghijklmnopqrstuvwxyz", 0, -100
WIDTH, BATCH, STEPS = 48, 32, 800
Variables = list[rf.Variable]


def gru(name: str, tokens: rf.Variable, h: rf.Variable | None, lengths: rf.Variable | None = None) -> Variables:
    table = rf.parameter(f"{name}_table", [len(ALPHABET), WIDTH], init=rf.init.normal())
    w_ih, w_hh = (rf.parameter(f"{name}_{part}", [3 * WIDTH, WIDTH]) for part in ("w_ih", "w_hh"))
    bias = rf.parameter(f"{name}_bias", [3 * WIDTH])
    return list(rf.nn.gru(rf.nn.embedding(tokens, table), h, w_ih, w_hh, bias, lengths=lengths))


def build() -> tuple[rf.Program, rf.Variable]:
    with rf.Program() as program:
        source, lengths = rf.data("source", [None, None], "int64"), rf.data("lengths", [None], "int64")
        target = rf.data("target", [None, None], "int64")  # Both are [time, batch].
        states, summary = gru("encoder", source, None, lengths)
        memory = rf.permute_dims(states, (1, 0, 2))
        visible = rf.arange(rf.shape(source)[0]) < lengths[:, None, None]
        start = rf.full_like(lengths, END)

        def step(h: rf.Variable, previous: rf.Variable) -> Variables:
            _, h = gru("decoder", previous[None], h)
            query = h @ rf.parameter("w_query", [WIDTH, WIDTH])
            context = rf.nn.scaled_dot_product_attention(query[:, None], memory, memory, visible)[:, 0]
            return [h, rf.concat([h, context], axis=1) @ rf.parameter("w_out", [2 * WIDTH, len(ALPHABET)])]

        def taught(carries: Variables, answers: Variables) -> tuple[Variables, Variables]:
            h, logits = step(*carries)
            return [h, rf.maximum(answers[0], END)], [logits]

        def greedy(h: rf.Variable, previous: rf.Variable, ended: rf.Variable) -> tuple[Variables, Variables]:
            h, logits = step(h, previous)
            token = rf.where(ended, END, rf.argmax(logits, axis=1))
            return [h, token, token == END], [token]

        first = [summary, start, start != END]
        _, (decoded,) = rf.while_loop(lambda *row: ~rf.all(row[2]), greedy, first, max_iterations=16, collect=True)
        _, (logits,) = rf.scan(taught, [summary, start], [target])
        loss = rf.nn.cross_entropy(rf.permute_dims(logits, (0, 2, 1)), target, ignore_index=PADDING, name="loss")

        count = rf.parameter("count", [], "int64", init=0, trainable=False)
        rf.optim.Adam(lr=0.015 * (1 - count / STEPS), clip_norm=1.0).minimize(loss)  # A schedule is ordinary ops.
        rf.assign(count, count + 1)
    return program, decoded


def feed_for(batch: list[str]) -> Arrays:
    def columns(texts: list[str], padding: int) -> np.ndarray:
        longest = max(map(len, texts))
        return np.array([[*map(ALPHABET.index, text), *[padding] * (longest - len(text))] for text in texts]).T

    target = columns([word[::-1] + ALPHABET[END] for word in batch], PADDING)
    return {"source": columns(batch, END), "lengths": np.array([len(word) for word in batch]), "target": target}


def main() -> None:
    train, held_out = words()
    (program, decoded), executor, scope, rng = build(), rf.Executor(), rf.Scope(), np.random.default_rng(0)
    for step in range(STEPS):
        # There are few enough words to learn by heart, so most are shuffled into new ones.
        batch = [w if rng.random() < 0.25 else "".join(rng.permutation([*w])) for w in rng.choice(train, BATCH)]
        (loss,) = executor.run(program, feed=feed_for(batch), fetch=["loss"], scope=scope)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.3f}")

    (tokens,) = executor.run(program.clone(for_test=True), feed=feed_for(held_out), fetch=[decoded], scope=scope)
    spelled = {word: "".join(ALPHABET[t] for t in row if t != END) for word, row in zip(held_out, tokens.T)}
    print(", ".join(f"{word} -> {spelled[word]}" for word in held_out[::20]))
    print(f"held-out words right: {np.mean([spelled[word] == word[::-1] for word in held_out]):.3f}")


if __name__ == "__main__":
    main()
