"""Arrays pass to and from PyTorch and JAX without a copy."""

import jax
import numpy as np
import pytest
import refluent as rf
import torch

double = rf.jit(lambda x: 2 * x)


def test_pytorch_and_jax_take_a_results_own_memory():
    result = double(torch.ones(100))
    assert torch.from_dlpack(result).data_ptr() == result.ctypes.data
    assert jax.numpy.from_dlpack(result, copy=False).unsafe_buffer_pointer() == result.ctypes.data
    np.testing.assert_array_equal(double(jax.numpy.from_dlpack(result)), np.full(100, 4, "float32"), strict=True)


def test_a_tensor_whose_negation_is_pending_is_never_read_as_it_lies():
    tensor = torch.tensor([1 + 2j]).conj().imag
    with pytest.raises(RuntimeError, match="negative bit"):
        double(tensor)
    assert double(tensor.resolve_neg()) == -4
