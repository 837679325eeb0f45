"""Our own kernels, written once for CUDA and OpenCL, and the planner of each operation that they serve.

A planner adds an operation's launches to a plan, or returns False if it has no kernel for those operands.
"""

from collections.abc import Callable

from allocdom._gpu.kernels import arrays, linear_algebra

PLANNERS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(["cholesky", "cholesky_ex", "cho_factor"], linear_algebra.plan_cholesky),
    **dict.fromkeys(["solve", "solve_ex", "solve_triangular", "cho_solve"], linear_algebra.plan_solve),
    **dict.fromkeys(["inv", "inv_ex"], linear_algebra.plan_inverse),
    **dict.fromkeys(["det", "slogdet"], linear_algebra.plan_determinant),
    **dict.fromkeys(["eigh", "eigvalsh"], linear_algebra.plan_eigh),
    **dict.fromkeys(["svd", "svdvals"], linear_algebra.plan_svd),
    "qr": linear_algebra.plan_qr,
    "cho_logdet": linear_algebra.plan_cho_logdet,
    "matmul": linear_algebra.plan_matmul,
    "strided_copy": arrays.plan_strided_copy,
    **dict.fromkeys(arrays.ARITHMETIC, arrays.plan_arithmetic),
    **dict.fromkeys(["relu", "silu", "gelu"], arrays.plan_activation),
    **dict.fromkeys(["layer_norm", "rms_norm"], arrays.plan_norm),
    "softmax": arrays.plan_softmax,
    "argmax": arrays.plan_argmax,
    "concatenate": arrays.plan_concatenate,
    "split": arrays.plan_split,
}
