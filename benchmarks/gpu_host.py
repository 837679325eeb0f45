"""What the host pays to queue GPU work. It runs on the test doubles of the driver, so it needs no GPU."""

import subprocess
import sys
import timeit
from pathlib import Path

ROOT = Path(__file__).parents[1]
RUN = 128
KERNEL = 'extern "C" __global__ void scale(double *x, double factor) { x[threadIdx.x] *= factor; }'
# Each has its target in microseconds.
ROWS = {
    "copy": ("ad.copy(out, a, stream=stream)", 2),
    "Kernel launch": ("kernel(1, 8, out, factor, stream=stream, write=[out])", 2),
    "matmul, 64 of order 8": ("linalg.matmul(a, a, stream=stream)", 3),
    "cholesky, 64 of order 8": ("linalg.cholesky(a, stream=stream)", 5),
    "solve, 64 of order 8": ("linalg.solve(a, a, stream=stream)", 5),
    "CuPy adapter, allocate and drop": ("allocate(4096)", 1),
}


def costs():
    """PyTorch would take the doubles for the driver, so they get a process of their own."""
    subprocess.run([sys.executable, "-m", "benchmarks.gpu_host"], cwd=ROOT, check=True)


def main():
    sys.path.append(str(ROOT / "tests" / "cuda"))
    import numpy as np
    from doubles import Doubles, cupy_stand_in

    import allocdom as ad
    from allocdom import cuda, linalg
    from allocdom.interop._cupy_allocator import CupyAllocator

    doubles, dom = Doubles(), ad.Domain(kind="device")
    names = {
        "ad": ad, "linalg": linalg, "stream": cuda.Stream(), "kernel": cuda.Kernel(KERNEL, "scale"),
        "a": dom.full((64, 8, 8), np.eye(8)), "out": dom.zeros((64, 8, 8)), "factor": np.float64(1),
        "allocate": CupyAllocator(dom, cupy_stand_in()),
    }  # fmt: skip
    doubles.variable("skips_work").value = 1  # A GPU's work would not pass through this processor's caches.
    for label, (statement, target) in ROWS.items():
        timer, times = timeit.Timer(statement, globals=names), []
        for _ in range(200):
            # The doubles run nothing until they are waited for. Retiring the work is the host's cost too.
            calls, seconds = doubles.calls, timer.timeit(RUN)
            calls = doubles.calls - calls
            cuda.Event().record(names["stream"]).synchronize()
            times.append(seconds + timeit.timeit(names["stream"].synchronize, number=1))
        cost = min(times) / RUN * 1e6
        verdict = "met" if cost <= target else "MISSED"
        print(f"{label:34} {cost:5.2f} µs of {target} {verdict} | {calls / RUN:.1f} driver calls", flush=True)


if __name__ == "__main__":
    main()
