"""ONNX's node tests."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases


@functools.cache
def node_cases():
    """It builds them, which takes some seconds."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def inputs_of(case):
    arrays = (onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0])
    return {v.name: x if isinstance(x, list) else np.asarray(x) for v, x in zip(case.model.graph.input, arrays)}
