"""Our prototypes, constants and kernels against the toolkit, where that is installed."""

import ctypes
import os
import re
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support import run_script, unsanitized

from allocdom.cuda import _constants, _prototypes

PACKAGES = Path(sysconfig.get_path("platlib")) / "nvidia"
FOLDERS = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include", *PACKAGES.glob("*/include")]
WIDE = ("*", "[", "size_t", "long long", "CUdeviceptr", "Handle", "CUcontext", "CUstream ", "CUevent", "CUmodule",
        "CUfunction ", "CUhostFn")  # fmt: skip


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


def test_structs_and_constants():
    facts = {name: value for name, value in vars(_constants).items() if isinstance(value, int)}
    structs = [value for value in vars(_constants).values() if hasattr(value, "_fields_")]
    for struct in structs:
        facts[f"sizeof({struct.__name__})"] = ctypes.sizeof(struct)
        for name, kind in struct._fields_:
            facts[f"offsetof({struct.__name__}, {name})"] = getattr(struct, name).offset
            facts[f"sizeof((({struct.__name__} *)0)->{name})"] = ctypes.sizeof(kind)
    assert len(structs) == 4 and facts["CU_STREAM_NON_BLOCKING"]
    # The libraries' headers need the runtime's, which may be absent. Their enumerations can stand alone.
    libraries = "".join(header(name).read_text() for name in ("cublas_api.h", "cusolver_common.h", "library_types.h"))
    source = f'#include <stddef.h>\n#include <stdio.h>\n#include "{header("cuda.h")}"\n'
    source += "".join(re.findall(r"typedef enum[\w\s]*\{[^}]*\}\s*\w+;", libraries)) + "\nint main(void) {\n"
    source += "".join(f'printf("%ld\\n", (long)({fact}));\n' for fact in facts) + "}"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", "-o", f"{folder}/facts", "-x", "c", "-"], input=source, text=True, check=True)
        printed = subprocess.check_output([f"{folder}/facts"]).split()
    assert facts == dict(zip(facts, map(int, printed), strict=True))


@unsanitized
def test_the_real_nvrtc_compiles_the_helpers_and_finds_the_headers():
    header("cuda_fp16.h")
    output = run_script("""
        from allocdom.cuda._compiler import compile_cubin
        from allocdom.cuda._libraries.calls import helper_source
        halves = '#include <cuda_fp16.h>\\nextern "C" __global__ void keep_band(__half *x) { *x = __float2half(1); }'
        try:
            for source in (helper_source(np.dtype("f")), helper_source(np.dtype("D")), halves):
                cubin, symbol = compile_cubin(source, "keep_band", ["--gpu-architecture=sm_80"])
                print(cubin[:4] == b"\\x7fELF" and symbol == b"keep_band")
        except ad.CudaUnavailableError:
            print("absent")
    """)
    if output == "absent":
        pytest.skip("NVRTC is not installed")
    assert output.split() == ["True"] * 3
