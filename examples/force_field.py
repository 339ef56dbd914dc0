"""Trains a PyTorch potential on forces, and saves it so that `refluent run` gives forces with no Python.

Usage: force_field.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import refluent as rf
import torch


class Potential(torch.nn.Module):
    """An energy for each pair of atoms, from its distance. The forces are minus the gradient of the total."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(0, 5, 24))
        self.pair = torch.nn.Sequential(torch.nn.Linear(24, 32), torch.nn.SiLU(), torch.nn.Linear(32, 1, bias=False))

    def pair_energy(self, distance: torch.Tensor) -> torch.Tensor:
        return self.pair(torch.exp(-8 * (distance - self.centres) ** 2))

    def forward(self, positions: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
        positions.requires_grad_()
        distance = (positions[pairs[0]] - positions[pairs[1]]).norm(dim=1, keepdim=True)
        return -torch.autograd.grad(self.pair_energy(distance).sum(), positions, create_graph=True)[0]


class Morse(Potential):
    """The truth to learn."""

    def pair_energy(self, distance: torch.Tensor) -> torch.Tensor:
        return (1 - torch.exp(1.2 - distance)) ** 2


def cluster(random: np.random.Generator, truth: Morse) -> dict[str, np.ndarray]:
    """From 4 to 12 atoms near the points of a lattice, with their true forces."""
    atoms = int(random.integers(4, 13))
    lattice = np.stack(np.unravel_index(np.arange(atoms), (3, 2, 2)), 1)
    positions = (1.2 * lattice + random.normal(0, 0.12, (atoms, 3))).astype("float32")
    pairs = np.stack(np.triu_indices(atoms, 1))
    known = truth(torch.tensor(positions), torch.tensor(pairs)).detach().numpy()
    return {"positions": positions, "pairs": pairs, "known": known}


def main(folder: Path) -> None:
    torch.manual_seed(0)
    random, truth, scope, executor = np.random.default_rng(0), Morse(), rf.Scope(), rf.Executor()
    model = rf.from_torch(Potential(), scope)
    with rf.Program() as program:
        forces = model(rf.data("positions", [None, 3]), rf.data("pairs", [2, None], "int64"))
        program.outputs = [rf.identity(forces, name="forces")]
        loss = rf.nn.mse_loss(forces, rf.data("known", [None, 3]))
        rf.optim.Adam(lr=3e-3).minimize(loss)

    for step in range(2001):
        value = executor.run(program, cluster(random, truth), loss, scope)
        if step % 500 == 0:
            print(f"step {step}: loss {value:.5f}")

    trained, held_out = program.clone(for_test=True), cluster(random, truth)
    error = executor.run(trained, held_out, forces, scope) - held_out["known"]
    print(f"held-out relative error: {np.linalg.norm(error) / np.linalg.norm(held_out['known']):.3f}")

    folder.mkdir(parents=True, exist_ok=True)
    trained.save(folder / "field.pb")
    scope.save(folder / "field.safetensors")
    np.savez(folder / "atoms.npz", positions=held_out["positions"], pairs=held_out["pairs"])
    np.save(folder / "known.npy", held_out["known"])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
