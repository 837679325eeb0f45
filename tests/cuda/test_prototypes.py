"""Our prototypes, constants and kernels against the toolkit, where that is installed."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import run_script

from allocdom.cuda import _prototypes

PACKAGES = Path(sysconfig.get_path("platlib")) / "nvidia"
FOLDERS = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include", *PACKAGES.glob("*/include")]
WIDE = ("*", "[", "size_t", "long long", "CUdeviceptr", "Handle", "CUcontext", "CUstream ", "CUevent", "CUmodule",
        "CUfunction ", "cudaStream_t")  # fmt: skip


def header(name):
    path = next((folder / name for folder in FOLDERS if (folder / name).exists()), None)
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


def assert_matches(name, letters, declaration):
    assert declaration, f"{name} is not declared"
    parameters = [part for part in declaration[1].split(",") if part.strip() != "void"]
    widths = "".join("q" if any(word in part for word in WIDE) else "i" for part in parameters)
    assert widths == re.sub("[IQ]", "q", letters), name
    for letter, part in zip(letters, parameters, strict=True):
        if letter in "IQ":
            pointee = part.replace("*", "", 1)
            assert any(word in pointee for word in WIDE) == (letter == "Q"), name


def test_the_driver():
    text = header("cudaTypedefs.h").read_text()
    for name, (version, letters) in _prototypes.DRIVER.items():
        assert_matches(name, letters, re.search(rf"PFN_{name}_v{version}\)\(([^)]*)\)", text))


@pytest.mark.parametrize(
    ("file", "table"), [("cublas_api.h", _prototypes.CUBLAS), ("cusolverDn.h", _prototypes.CUSOLVER)]
)
def test_the_libraries(file, table):
    text = re.sub(r"/\*.*?\*/", "", header(file).read_text(), flags=re.DOTALL)
    for pattern, letters in table.items():
        for name in {pattern.replace("?", letter) for letter in "SDCZ"}:
            assert_matches(name, letters, re.search(rf"\b{name}\(([^)]*)\)", text))


def test_structs_and_constants():
    facts = {
        "sizeof(CUDA_MEMCPY2D)": 128, "offsetof(CUDA_MEMCPY2D, srcDevice)": 32,
        "offsetof(CUDA_MEMCPY2D, dstPitch)": 104,
        "sizeof(CUmemAllocationProp)": 32, "offsetof(CUmemAllocationProp, location)": 8, "sizeof(CUmemAccessDesc)": 12,
        "CU_MEM_ALLOCATION_TYPE_PINNED": 1, "CU_MEM_LOCATION_TYPE_DEVICE": 1, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE": 3,
        "CU_MEMORYTYPE_UNIFIED": 4, "CU_MEMORYTYPE_HOST": 1, "CU_STREAM_CAPTURE_MODE_RELAXED": 2,
        "CU_MEMHOSTREGISTER_READ_ONLY": 8, "CU_STREAM_NON_BLOCKING": 1, "CU_EVENT_DISABLE_TIMING": 2,
        "CU_POINTER_ATTRIBUTE_IS_MANAGED": 8, "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": 9, "CU_MEM_ATTACH_GLOBAL": 1,
        "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS": 89, "CU_MEM_ADVISE_SET_ACCESSED_BY": 5,
        "CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED": 102,
    }  # fmt: skip
    source = f'#include <stddef.h>\n#include "{header("cuda.h")}"\n'
    source += "".join(f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items())
    result = subprocess.run(["cc", "-fsyntax-only", "-x", "c", "-"], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_real_nvrtc_compiles_every_helper():
    output = run_script("""
        import re
        from allocdom.cuda._kernel import compile_cubin
        source = open("allocdom/cuda/helpers.cu").read()
        convert = ["-DTARGET=double", "-DTARGET_PARTS=2", "-DSOURCE=unsigned char", "-DSOURCE_PARTS=1", "-DTO_BOOL=0"]
        try:
            for name in re.findall(r"__global__ void (\\w+)", source):
                defines = convert if name == "convert" else ["-DREAL=float", "-DPARTS=2"]
                cubin, symbol = compile_cubin(source, name, ["--gpu-architecture=sm_80", *defines])
                print(cubin[:4] == b"\\x7fELF" and symbol == name.encode())
        except ad.CudaUnavailableError:
            print("absent")
    """)
    if output == "absent":
        pytest.skip("NVRTC is not installed")
    assert set(output.split()) == {"True"}
