"""Shows which tokens make one sentence resemble another, to a BERT sentence encoder in ONNX.

hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm
python token_saliency.py minilm "The cat slept on a warm windowsill." "Which animal is it?"
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import refluent as rf

TOKEN_VECTORS = "/embeddings/word_embeddings/Gather_output_0"


def word_pieces(sentence: str, vocabulary: dict[str, int]) -> Iterator[str]:
    """BERT's tokens: each word is cut into the longest pieces that the vocabulary has."""
    yield "[CLS]"
    for word in re.findall(r"\w+|\S", sentence.lower()):
        mark = ""
        while word:
            length = next((n for n in range(len(word), 0, -1) if mark + word[:n] in vocabulary), 0)
            yield mark + word[:length] if length else "[UNK]"
            word, mark = word[length or len(word) :], "##"
    yield "[SEP]"


def main(folder: Path, sentence: str, query: str) -> None:
    vocabulary = {token: i for i, token in enumerate((folder / "vocab.txt").read_text("utf-8").splitlines())}
    scope, executor = rf.Scope(), rf.Executor()
    with rf.load_onnx(folder / "onnx/model.onnx", scope) as program:
        meaning = rf.nn.normalize(rf.mean(program.outputs[0], axis=1))
        similarity = rf.sum(meaning * rf.data("query", [1, -1]))
        # Token ids are integers, so the gradient is taken at the first floats that they lead to.
        (slopes,) = rf.gradients(similarity, program.var(TOKEN_VECTORS))
        saliency = rf.linalg.vector_norm(slopes[0], axis=-1)

    def feed(text: str) -> dict[str, np.ndarray]:
        ids = np.array([[vocabulary[token] for token in word_pieces(text, vocabulary)]])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    target = executor.run(program, feed(query), meaning, scope)
    score, weights = executor.run(program, feed(sentence) | {"query": target}, [similarity, saliency], scope)
    print(f"similarity: {score:.3f}")
    for token, weight in zip(word_pieces(sentence, vocabulary), weights):
        print(f"{token:>14} {weight:.3f} {'#' * round(40 * weight / weights.max())}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
