"""`refluent train` on an exported classifier, against PyTorch's own training."""

import subprocess

import numpy as np
import pytest
import safetensors.numpy
import torch


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_head_of_a_model_that_ends_in_softmax(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3), torch.nn.Softmax(1))
    x, labels = torch.randn(10, 4), torch.randint(3, [10])
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "rows"}}}
    torch.onnx.export(model, (x,), tmp_path / "model.onnx", dynamo=False, **names)
    np.savez(tmp_path / "train.npz", x=x, labels=labels)
    command = "refluent train model.onnx --data train.npz --loss cross_entropy:y:labels --only 2.* --optimizer adamw"
    options = "--lr 0.05 --batch-size 4 --epochs 3 --no-shuffle --checkpoint state.safetensors"
    subprocess.run([*command.split(), *options.split()], cwd=tmp_path, check=True)

    optimizer = torch.optim.AdamW(model[2].parameters(), lr=0.05)
    for rows in 3 * torch.arange(10).split(4):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model[:-1](x[rows]), labels[rows]).backward()
        optimizer.step()
    state = safetensors.numpy.load_file(tmp_path / "state.safetensors")
    for name, expected in model.state_dict().items():
        np.testing.assert_allclose(state[name], expected, rtol=1e-4, atol=1e-6)
