"""Asking for the device 'cuda' where it cannot be had."""

import os
import subprocess
import sys

import pytest


def refusal(**variables: str) -> str:
    command = [sys.executable, "-c", "import refluent; refluent.Executor('cuda')"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


def test_a_missing_plugin_is_named() -> None:
    message = refusal(REFLUENT_CUDA_PLUGIN="/nowhere.so")
    assert "Error: the device 'cuda' needs a plug-in, which cannot be loaded: /nowhere.so" in message


@pytest.mark.skipif(not os.environ.get("REFLUENT_CUDA"), reason="built without CUDA")
def test_a_missing_driver_or_gpu_is_named() -> None:
    message = refusal(CUDA_VISIBLE_DEVICES="")
    assert any(f"the device 'cuda' needs {part}" in message for part in ("NVIDIA's driver", "a driver", "a GPU"))
