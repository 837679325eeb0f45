import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest

import allocdom as ad


class Producer:
    """Speaks only DLPack. `edit` may change the tensor's six words: data, device, type, shape, strides, offset."""

    def __init__(self, source, edit=None):
        self.source, self.edit = source, edit
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self):  # from before version 1
        capsule = self.source.__dlpack__()
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        if self.edit:
            self.edit((ctypes.c_uint64 * 6).from_address(get(capsule, b"dltensor")))
        return capsule


@pytest.mark.parametrize("dtype", "?bHiLefdFD")
def test_numpy_both_ways(dom, dtype):
    buffer = dom.array(np.arange(12).reshape(3, 4), dtype)
    array = np.from_dlpack(buffer[1:, ::2].T)
    assert (array.dtype, array.ctypes.data) == (dtype, buffer[1:].address)
    np.testing.assert_array_equal(array, buffer.numpy()[1:, ::2].T)
    source = np.ones((2, 3), dtype).T
    adopted = dom.adopt(Producer(source))
    assert (adopted.address, adopted.strides, adopted.dtype) == (source.ctypes.data, source.strides, dtype)


def test_an_export_makes_a_writes_checks_and_is_a_lease(dom, manual):
    buffer = dom.full(4, 3.0)
    with buffer.read(), pytest.raises(ad.MappedError):
        np.from_dlpack(buffer)
    buffer.__dlpack__()  # A capsule that nobody consumes lets go too.
    array = np.from_dlpack(buffer)
    with pytest.raises(ad.MappedError, match="export"):
        buffer.copy(stream=manual)
    buffer.free()
    assert dom.zeros(4).address != array.ctypes.data and array[0] == 3
    del array
    assert dom.stats().in_use == 0


def test_copies_and_refusals(dom):
    buffer = dom.array([1.0, 2.0, 3.0])
    assert np.from_dlpack(buffer[::-1]).tolist() == [3, 2, 1]
    assert not np.from_dlpack(buffer.as_readonly()).flags.writeable
    assert dom.adopt(Producer(buffer.as_readonly())).address != buffer.address
    assert dom.adopt(ad.interop.as_cpu(buffer.as_readonly())).readonly
    capsule = buffer.__dlpack__(copy=True, max_version=(1, 0))
    assert "dltensor_versioned" in repr(capsule) and dom.stats().in_use == 48
    for refused in (
        lambda: buffer[::-1].__dlpack__(copy=False),
        lambda: buffer.__dlpack__(stream=5),
        lambda: buffer.__dlpack__(dl_device=(4, 0)),
        lambda: buffer.astype("g").__dlpack__(),
    ):
        with pytest.raises(BufferError):
            refused()


def test_unusual_tensors_are_accepted(dom):
    def offset_and_no_strides(words):
        words[0], words[4], words[5] = words[0] - 16, 0, 16

    assert dom.adopt(Producer(np.array(5.0))).item() == 5
    assert dom.adopt(Producer(np.ones((0, 3)), lambda words: words.__setitem__(0, 0))).shape == (0, 3)
    assert dom.adopt(Producer(np.eye(2), offset_and_no_strides)).numpy().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(ValueError, match="null pointer"):
        dom.adopt(Producer(np.ones(3), lambda words: words.__setitem__(0, 0)))


def test_the_producer_is_kept_until_the_buffer_goes(dom):
    source = np.ones(3)
    reference, buffer = weakref.ref(source), dom.adopt(Producer(source))
    del source
    assert reference() is not None
    del buffer
    assert reference() is None


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_pytorch(dom, dtype):
    torch = pytest.importorskip("torch")
    buffer = dom.ones((2, 3), dtype)
    tensor = torch.from_dlpack(buffer.T)
    tensor[2, 1] = 2
    assert (str(tensor.dtype), buffer[1, 2]) == (f"torch.{np.dtype(dtype).name}", 2)
    again = ad.Domain().adopt(tensor[1:])
    assert (again.allocation_id, again.dtype, again.shape) == (buffer.allocation_id, dtype, (2, 2))
    assert dom.adopt(torch.ones(2).to(tensor.dtype)).numpy().tolist() == [1, 1]


def test_pytorchs_lazy_views_are_refused(dom):
    conjugate = pytest.importorskip("torch").tensor([1 + 2j]).conj()
    for lazy in (conjugate, conjugate.imag):
        with pytest.raises(BufferError, match="resolve"):
            dom.adopt(lazy)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_jax(dom, dtype):
    jnp = pytest.importorskip("jax.numpy")
    doubled = (jnp.from_dlpack(dom.array([1, 2], dtype)) * 2).block_until_ready()
    adopted = dom.adopt(doubled)
    assert (adopted.numpy().tolist(), adopted.dtype, adopted.readonly) == ([2, 4], dtype, True)


def test_pyarrow(dom, manual):
    pyarrow = pytest.importorskip("pyarrow")
    buffer = dom.array([1, 2, 3])
    array = pyarrow.Array.from_buffers(pyarrow.int64(), 3, [None, pyarrow.py_buffer(buffer)])
    assert array.to_pylist() == [1, 2, 3] and array.buffers()[1].address == buffer.address
    with pytest.raises(ad.MappedError):
        buffer.fill(0, stream=manual)
    assert dom.adopt(pyarrow.array([4, 5]).buffers()[1]).view(int).numpy().tolist() == [4, 5]
