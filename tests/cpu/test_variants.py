import pytest
from support import VARIANTS, run_python, run_script

from allocdom._core.base.system import instruction_sets

REPORT = """
    assert ad.linalg.cholesky([[4.0]])[0, 0] == 2
    print(ad.simd_variant(), *{name.split("_")[-2] for name in sys.modules if name.endswith("_64")})
"""


@pytest.mark.parametrize("name", VARIANTS)
def test_the_environment_forces_a_variant(name):
    assert run_script(REPORT, ALLOCDOM_SIMD=name.upper()) == f"{name} {name}"


def test_the_fastest_variant_is_the_default():
    assert run_script(REPORT, ALLOCDOM_SIMD="").split()[0] == instruction_sets()[-1]


def test_a_variant_that_cannot_run_is_refused():
    assert "this CPU runs only" in run_python("-c", "import allocdom", check=False, ALLOCDOM_SIMD="mmx").stderr
