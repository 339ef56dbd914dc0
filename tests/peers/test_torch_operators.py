"""What PyTorch's own samples do not try: slopes at kinks, and one program for sizes that only a run decides."""

import itertools

import numpy as np
import pytest
import refluent as rf
import torch
from torch import nn
from torch.nn import functional as F
from torch_support import compare, normal

POINTS = torch.tensor([-6, -3, -1, -0.5, 0, 0.5, 1, 3, 6], dtype=torch.float64)
PAIRS = list(torch.tensor(list(itertools.product([-2.0, -1, 0, 1, 2], repeat=2)), dtype=torch.float64).T.contiguous())
ZEROS = torch.zeros(2, 3, dtype=torch.float64)

KINKS = {
    **{
        name: (getattr(F, name), POINTS)
        for name in [
            "relu",
            "relu6",
            "hardtanh",
            "hardswish",
            "leaky_relu",
            "elu",
            "selu",
            "celu",
            "hardshrink",
            "softshrink",
            "softsign",
            "logsigmoid",
            "rrelu",
            "tanhshrink",
        ]
    },
    **{name: (getattr(torch, name), POINTS) for name in ["abs", "frac", "sinc", "i0", "nan_to_num"]},
    **{name: (getattr(torch, name), PAIRS) for name in ["maximum", "minimum", "fmax", "fmin", "copysign", "logaddexp"]},
    "clamp": (lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0), x.clamp(1, -1)), POINTS),
    "clamp by tensors": (lambda x, y: (x.clamp(min=y), x.clamp(max=y), x.clamp(y, y + 1)), PAIRS),
    "threshold": (lambda x: F.threshold(x, 0.5, 2), POINTS),
    "prelu": (lambda x, w: F.prelu(x, w), [POINTS, POINTS[:1]]),
    "powers": (lambda x: (x**0, x**1, x**2, 0.0 ** x.abs(), 2**x), POINTS),
    "remainders": (lambda x: (x.fmod(3), x % 3, x.fmod(-1)), POINTS),
    "xlogy": (lambda x, y: torch.xlogy(x, y + 3), PAIRS),
    "ties": (lambda x: (x.max(), x.amin(1), x.max(1), x.min(0), x.median(), x.median(1), x.cummax(1), x.sort()), ZEROS),
    "norms": (lambda x: (x.norm(), x.norm(1), x.norm(3, 1), x.norm(torch.inf), x.std(1), torch.cdist(x, x)), ZEROS),
    "products": (lambda x: (x.prod(), x.cumprod(0)), POINTS),
    "pooling": (lambda x: (F.max_pool1d(x, 2, 1), F.adaptive_max_pool1d(x, 2)), ZEROS),
    "losses": (lambda x, y: (F.l1_loss(x, y), F.smooth_l1_loss(x, y), F.huber_loss(x, y)), PAIRS),
    "margins": (
        lambda x, y: (F.margin_ranking_loss(x, y, x * 0 + 1), F.hinge_embedding_loss(x, y.sign() * 0 - 1)),
        PAIRS,
    ),
    "scatter": (lambda x: x.scatter_reduce(1, torch.zeros(2, 3, dtype=int), x + 0, "amax", include_self=False), ZEROS),
    "borders": (
        lambda x, y: F.grid_sample(
            POINTS.view(1, 1, 3, 3) ** 2, torch.stack([x, y], 1)[None, None], "bilinear", "border", True
        ),
        PAIRS,
    ),
}


@pytest.mark.parametrize("name", KINKS)
def test_the_slope_at_a_kink_is_pytorchs(name):
    compare(*KINKS[name], order=1)


def positions(x):
    return torch.arange(x.shape[1])


# Functions of x[batch, length, 4].
ANY_SIZE = {
    "reshapes": lambda x: (x.flatten(1), x.view(*x.shape[:2], -1, 2).movedim(2, 0), x.unflatten(2, (2, 2)), x.mT),
    "pieces": lambda x: (x.chunk(2, -1), x.split([1, 3], 2), x.unbind(-1), x.narrow(1, 0, x.shape[1] - 1), x[:, -1]),
    "joins": lambda x: (
        torch.cat([x, x[:, :1]], 1),
        torch.stack([x, x], 1),
        x.repeat(1, 2, 1),
        x.repeat_interleave(2, 1),
    ),
    "shifts": lambda x: (x.flip(1), x.roll(1, 1), F.pad(x, (0, -1, 2, 0)), F.pad(x, (1, 1), "reflect"), x.diff(dim=2)),
    "padding to a multiple": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).view(x.shape[0], -1, 4, 4),
    "broadcasts": lambda x: (x[:, :1].expand_as(x) + x[:1], x[0].expand(x.shape[0], -1, -1), x.sum_to_size(1, 4)),
    "masks": lambda x: (x @ x.mT).masked_fill(torch.ones(x.shape[1], x.shape[1]).triu(1).bool(), -1e9).softmax(-1),
    "indices": lambda x: (x[:, positions(x) // 2], x.gather(1, x.argsort(1)), x[torch.arange(x.shape[0]), -1]),
    "scatters": lambda x: (x.index_add(1, positions(x) // 2, x), x.scatter(2, x.argmax(2, True), 1.0)),
    "assignments": lambda x: (
        y := x.new_zeros(x.shape[0], x.shape[1] + 1, 4),
        y.__setitem__((slice(None), slice(1, None)), x),
    )[0],
    "selections": lambda x: (x[x > 0], x.masked_select(x[0] > 0), torch.where(x > 0), x.nonzero(), x.topk(2)),
    "reductions": lambda x: (x.mean((0, 1)), x.var(), x.logsumexp(1), x.cumsum(1), x.cummax(1), x.logcumsumexp(1)),
    "products": lambda x: (
        torch.einsum("blk,bmk->blm", x, x),
        torch.outer(x[0, :, 0], x[:, 0, 0]),
        x.bmm(x.mT).diagonal(0, 1, 2),
    ),
    "solves": lambda x: torch.linalg.solve(x @ x.mT + torch.eye(x.shape[1]), x),
    "distances": lambda x: (F.normalize(x, dim=-1), F.cosine_similarity(x, x + 1, -1), F.pairwise_distance(x, x * 2)),
    "losses": lambda x: (
        F.cross_entropy(x.mT, x.argmax(2)),
        F.mse_loss(x, x * 2),
        F.kl_div(x, x.exp(), reduction="batchmean"),
    ),
    "embeddings": lambda x: (F.one_hot(x.argmax(2), 4), F.embedding(x.argmax(2), x[0, :1].expand(4, 4))),
    "images": lambda x: (
        F.interpolate(x[None], scale_factor=2.0),
        F.interpolate(x[None], (x.shape[1] * 3, 3), mode="bicubic"),
    ),
    "windows": lambda x: (F.unfold(x[:, None], 2, padding=1), x.unfold(2, 2, 1), F.adaptive_avg_pool1d(x.mT, 2)),
}
SEQUENCES = [normal(2, 5, 4), normal(1, 1, 4, seed=1), normal(3, 3, 4, seed=2)]


@pytest.mark.parametrize("name", ANY_SIZE)
def test_one_program_serves_every_size(name):
    compare(ANY_SIZE[name], *SEQUENCES, order=1)


def test_a_mixture_of_experts_multiplies_each_run_of_rows_by_its_matrix():
    def grouped(rows, matrices, ends):
        return torch._grouped_mm(rows, matrices, ends)

    function, rows, matrices = rf.jit(rf.from_torch(grouped)), normal(7, 2).numpy(), normal(3, 2, 4).numpy()
    for owners in ([0, 0, 0, 0, 0, 0, 0], [0, 1, 1, 1, 1, 2, 2], [2, 2, 2, 2, 2, 2, 2], [0, 0, 0, 0, 2, 2, 2]):
        ends = np.bincount(owners, minlength=3).cumsum().astype("int32")
        np.testing.assert_allclose(function(rows, matrices, ends), np.einsum("nk,nkm->nm", rows, matrices[owners]))


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, key_padding_mask=x[..., 0] > 9)


class Masked(nn.Transformer):
    def forward(self, x):
        padding = torch.arange(x.shape[1]).expand(x.shape[:2]) > 1
        future = self.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype)
        return super().forward(x, x * 2, tgt_mask=future, src_key_padding_mask=padding, memory_key_padding_mask=padding)


class Stepping(nn.LSTMCell):
    def forward(self, x):
        return super().forward(x[:, 0], super().forward(x[:, -1]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.RNN(4, 3, 2, "relu", bias=False, bidirectional=True),
        lambda: nn.LSTM(4, 3, 2, proj_size=2, batch_first=True),
        lambda: nn.GRU(4, 3, 2, bidirectional=True),
        lambda: Stepping(4, 3),
        lambda: Masked(4, 2, 1, 1, 8, dropout=0, batch_first=True),
        lambda: Masked(4, 2, 1, 1, 8, batch_first=True).eval(),
        lambda: SelfAttention(4, 2, batch_first=True),
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2).eval(),
    ],
)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_sequence_layers_serve_every_size(make):
    compare(make().double(), *SEQUENCES, order=1)


def test_image_layers_serve_every_size():
    module = nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 4, 3, padding="same", padding_mode="circular")),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ConvTranspose2d(4, 4, 2, 2),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AvgPool2d(3),
        nn.AdaptiveMaxPool2d(2),
        nn.Flatten(),
    )
    # PyTorch's second derivative of a weight norm takes the norm for a constant.
    compare(module.double(), normal(2, 2, 5, 6), normal(1, 2, 8, 3), order=1)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (torch.rand_like, 0.5, 12**-0.5),
        (lambda x: torch.normal(x, 2.0), 0.25, 2),
        (lambda x: torch.empty_like(x).uniform_(-3, 3), 0, 3**0.5),
        (lambda x: torch.empty_like(x).bernoulli_(0.2), 0.2, 0.4),
        (torch.bernoulli, 0.25, 0.433),
        (lambda x: torch.empty_like(x).exponential_(2), 0.5, 0.5),
        (lambda x: torch.randint(2, 5, x.shape), 3, 0.816),
        (lambda x: torch.multinomial(torch.stack([x, 1 - x], 1), 1), 0.75, 0.433),
        (lambda x: F.gumbel_softmax(torch.stack([x, 1 - x], 1).log(), hard=True)[:, 0], 0.25, 0.433),
        (lambda x: F.alpha_dropout(torch.randn_like(x), 0.3, True), 0, 1),
        (lambda x: torch.distributions.Normal(x, 3, validate_args=False).rsample(), 0.25, 3),
    ],
)
def test_draws_have_their_distribution_and_differ_from_run_to_run(draw, mean, deviation):
    function, x = rf.jit(rf.from_torch(draw)), np.full(40_000, 0.25, "float32")
    first, second = function(x), function(x)
    assert abs(first.mean() - mean) < 0.03 * deviation and first.std() == pytest.approx(deviation, rel=0.03)
    assert (first != second).any()
