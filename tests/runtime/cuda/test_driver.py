"""What forno asks of NVIDIA's driver, and what it makes of the answers."""

import ctypes
import multiprocessing
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.cuda.ptx import toolkit_file
from forno.runtime.cuda import dlpack, driver
from forno.runtime.cuda.device import DeviceError
from tests.support.cuda.mock_driver import STREAM


def doubler(device="cuda"):
    x = T.matrix("x")
    return forno.function([x], x * 2, device=device)


def test_prototypes_and_constants_are_those_of_nvidias_header():
    header = re.sub(r"/\*.*?\*/", "", toolkit_file("include/cuda.h").read_text(), flags=re.S)
    renamed = dict(re.findall(r"#define (cu\w+) +(?:__CUDA_API_PT..\()?(cu\w+)", header))
    declared = {}
    for name, parameters in re.findall(r"CUresult CUDAAPI (\w+)\((.*?)\);", header):
        declared.setdefault(renamed.get(name, name), parameters.split(","))
    declared["cuEventElapsedTime"] = declared["cuEventElapsedTime_v2"]  # the older drivers lack the newer name

    def size(declaration):
        return 4 if re.fullmatch(r"\s*(unsigned int|int|CUdevice|CUresult|CU\w+_attribute) +\w+", declaration) else 8

    for name, kinds in driver.PROTOTYPES.items():
        assert [*map(ctypes.sizeof, kinds)] == [*map(size, declared[name])], name
    members = re.search(r"CUDA_KERNEL_NODE_PARAMS_v2_st \{(.*?);\s*\}", header, re.S)[1].split(";")
    wanted = [(re.search(r"\w+$", each)[0], size(each)) for each in members]
    assert [(name, ctypes.sizeof(kind)) for name, kind in driver.KernelNode._fields_] == wanted

    def value(name):
        return int(re.search(rf"\b{name} +=? *(\w+)", header)[1], 0)

    assert value("CUDA_ERROR_OUT_OF_MEMORY") == driver.OUT_OF_MEMORY
    assert value("CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES") == driver.MAX_DYNAMIC_SHARED_BYTES
    assert value("CU_STREAM_NON_BLOCKING") == driver.STREAM_NON_BLOCKING
    assert value("CU_EVENT_DISABLE_TIMING") == driver.EVENT_WITHOUT_TIMING
    assert value("CU_MEMHOSTALLOC_PORTABLE") | value("CU_MEMHOSTALLOC_DEVICEMAP") == driver.PINNED_FOR_ALL
    assert (value("CU_JIT_ERROR_LOG_BUFFER"), value("CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES")) == driver.JIT_ERROR_LOG
    assert {name: value(f"CU_DEVICE_ATTRIBUTE_{name}") for name in driver.CARD_ATTRIBUTES} == driver.CARD_ATTRIBUTES


@pytest.mark.parametrize(
    ("setting", "name", "complaint"),
    [
        ({"cards": 0}, "cuda", "found no GPU.*NO_DEVICE"),
        ({}, "cuda:1", "there is no GPU 1: this process sees 1"),
        ({"capability": (7, 5)}, "cuda", "capability 7.5, and forno needs 8.0"),
        ({"version": 11080}, "cuda", "for CUDA 11.8, and forno needs 12.0"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error(mock, setting, name, complaint):
    vars(mock).update(setting)
    with pytest.raises(DeviceError, match=complaint):
        doubler(name)([[1]])


def test_a_missing_driver_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "LIBRARY", str(tmp_path / "libcuda.so.1"))
    with pytest.raises(DeviceError, match="no NVIDIA driver was found"):
        driver.CudaDriver()


@pytest.mark.parametrize("capability", [(8, 6), (12, 0)])
def test_each_card_gets_code_that_it_can_run(mock, capability):
    mock.capability = capability
    assert doubler()([[1]]) == 2


def test_exhausted_memory_is_an_error_after_which_smaller_calls_work(mock):
    mock.capacity, double = 1 << 19, doubler()
    with pytest.raises(MemoryError, match=r"GPU 0 has .* no room for a tensor of 1 MiB"):
        double(np.ones((512, 512)))
    assert double([[1, 2]]).tolist() == [[2, 4]]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_why_it_has_no_gpu(mock):
    def child():
        with pytest.raises(DeviceError, match="after a fork"):
            double(values)

    double, values = doubler(), np.ones((1, 1), "float32")
    double(values), double(values)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert double(values) == 2


def test_functions_on_the_cpu_import_nothing_of_the_gpus():
    script = "import forno, sys; forno.function([], forno.shared(1)); print([m for m in sys.modules if 'cuda' in m])"
    environment = os.environ | {"FORNO_DEVICE": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[]\n"


class Foreign:
    """An array of another library on the mock GPU. NumPy describes it, since that memory is really the host's."""

    def __init__(self, values, view=lambda x: x, ordinal=0):
        self._kept, self._ordinal = forno.to_device(values, "cuda"), ordinal
        raw = (ctypes.c_char * values.nbytes).from_address(self._kept.address)
        self.array = view(np.ndarray(values.shape, values.dtype, raw))

    def __dlpack_device__(self):
        return dlpack.CUDA_KINDS[0], self._ordinal

    def __dlpack__(self, stream):
        assert stream == STREAM
        return self.array.__dlpack__()


def test_arrays_of_other_libraries_are_read_where_they_lie(mock):
    double, values = doubler(), np.arange(12, dtype="float32").reshape(4, 3)
    double(values)
    arrays = [Foreign(values), Foreign(-values), Foreign(values, lambda x: x[1:])]
    mock.calls.clear()
    for each in arrays:
        np.testing.assert_array_equal(double(each), each.array * 2)
    assert mock.calls["cuMemcpyDtoDAsync_v2"] == 1  # of the one that is not aligned
    assert not mock.calls["cuMemcpyDtoHAsync_v2"] + mock.calls["bytes uploaded"]


def test_arrays_of_other_libraries_are_converted_or_refused_like_any(mock):
    double, values = doubler(), np.arange(12).reshape(4, 3)
    np.testing.assert_array_equal(double(Foreign(values)), values * 2)
    with pytest.raises(TypeError, match="takes 2 dimensions"):
        double(Foreign(values[0]))
    for view in (np.transpose, lambda x: x[::-2, 1:], lambda x: x[:, ::-1]):
        np.testing.assert_array_equal(double(Foreign(values.astype("float32"), view)), view(values) * 2)
    with pytest.raises(ValueError, match="lies on GPU 1"):
        double(Foreign(values, ordinal=1))


def test_arrays_of_pytorch_pass_in():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    values = torch.arange(12.0, device="cuda").reshape(4, 3)
    np.testing.assert_array_equal(doubler()(values + 1), (values.cpu().numpy() + 1) * 2)
