"""Another library that keeps arrays on the GPU. Like PyTorch, it queues work on its own stream and does not wait."""

import ctypes
import functools
from ctypes import POINTER, byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

import numpy as np
import refluent as rf

HOST, CUDA = 1, 2
TO_DEVICE, TO_HOST, ON_DEVICE = 1, 2, 3
KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}


class Managed(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("kind", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
        ("context", c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, c_void_p)),
    ]


NAME, USED_NAME = b"dltensor", b"used_dltensor"
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))
loans: dict[int, Any] = {}
end_loan = dict(Managed._fields_)["deleter"](lambda address: loans.__delitem__(address))


@functools.cache
def runtime() -> ctypes.CDLL:
    rf.Executor("cuda")  # The plug-in knows where the library is.
    preloaded = ctypes.CDLL(None)
    return preloaded if hasattr(preloaded, "cudaMalloc") else ctypes.CDLL("libcudart.so.13")


def call(function: str, *arguments: Any) -> None:
    assert getattr(runtime(), function)(*arguments) == 0


def made_by(function: str, argument: Any) -> c_void_p:
    call(function, byref(handle := c_void_p()), argument)
    return handle


stream = functools.cache(lambda: made_by("cudaStreamCreateWithFlags", 1))


def queue_copy(to: int, source: int, size: int, direction: int) -> None:
    call("cudaMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), direction, stream())


class Tensor:
    """Its memory is never freed, because that would wait for every stream."""

    def __init__(self, elements: np.ndarray, is_transposed: bool = False) -> None:
        self.elements = np.array(elements, order="F" if is_transposed else "C")
        self.address = made_by("cudaMalloc", c_size_t(max(self.elements.nbytes, 1))).value
        queue_copy(self.address, self.elements.ctypes.data, self.elements.nbytes, TO_DEVICE)

    @classmethod
    def cloned_from(cls, other: Any) -> "Tensor":
        """It lets go of the other as soon as the copy is queued."""
        capsule = other.__dlpack__(stream=stream().value)
        given = Managed.from_address(pointer_in(capsule, NAME))
        rename(capsule, USED_NAME)
        assert tuple(given.device) == (CUDA, 0)
        clone = cls(np.zeros(given.shape[: given.rank], f"{KINDS[given.kind]}{given.bits // 8}"))
        queue_copy(clone.address, given.data + given.offset, clone.elements.nbytes, ON_DEVICE)
        given.deleter(ctypes.addressof(given))
        return clone

    def on_host(self) -> np.ndarray:
        array = np.empty_like(self.elements)
        queue_copy(array.ctypes.data, self.address, array.nbytes, TO_HOST)
        call("cudaStreamSynchronize", stream())
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, 0

    def __dlpack__(self, *, dl_device: Any = None, **options: Any) -> Any:
        if dl_device == (HOST, 0):
            return self.on_host().__dlpack__(max_version=options.get("max_version"))
        if options.get("stream") is None:
            raise BufferError("the host cannot read it")
        call("cudaEventRecord", event := made_by("cudaEventCreateWithFlags", 0), stream())
        call("cudaStreamWaitEvent", c_void_p(options["stream"]), event, 0)
        call("cudaEventDestroy", event)
        like, sizes = self.elements, c_int64 * self.elements.ndim
        kind = next(code for code, letter in KINDS.items() if letter == like.dtype.kind)
        layout = sizes(*like.shape), sizes(*(stride // like.itemsize for stride in like.strides))
        managed = Managed(self.address, (CUDA, 0), like.ndim, kind, 8 * like.itemsize, 1, *layout, 0, None, end_loan)
        loans[ctypes.addressof(managed)] = managed, self
        return new_capsule(ctypes.addressof(managed), NAME, None)
