import os

import pytest
from support import run_script

import allocdom as ad
from allocdom._core.base.container import usable_cores

CORES = len(os.sched_getaffinity(0))
V1 = {"cpu/a/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "50000 100000\n"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "100000 100000\n"}, 1),
        ("0::/elsewhere", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, CORES),
        ("3:cpuset:/b\n2:cpu,cpuacct:/a", {**V1, "cpu/a/cpu.cfs_quota_us": "100000\n"}, 1),
        ("2:cpu,cpuacct:/a", {**V1, "cpu/a/cpu.cfs_quota_us": "-1\n"}, CORES),
    ],
)
def test_the_cpu_quota_is_read(tmp_path, membership, files, expected):
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert usable_cores(tmp_path) == min(expected, CORES)


@pytest.mark.parametrize("limits", ["1", "1, user_api='blas'"])
def test_threadpoolctl_limits_our_threads(limits):
    pytest.importorskip("threadpoolctl")
    output = run_script(f"""
        from threadpoolctl import threadpool_limits
        from allocdom import ops
        x, usual = np.ones(4_000_000), ad.get_num_threads()
        with threadpool_limits({limits}):
            before = set(os.listdir("/proc/self/task"))
            ops.gelu(x)
            print(ad.get_num_threads(), set(os.listdir("/proc/self/task")) <= before)
        print(ad.get_num_threads() == usual)
    """)
    assert output.split() == ["1", "True", "True"]


def test_setting_the_number_of_threads():
    usual = ad.get_num_threads()
    try:
        ad.set_num_threads(1)
        assert ad.get_num_threads() == 1
        ad.set_num_threads(10**30)
        assert ad.get_num_threads() == usable_cores()
        with pytest.raises(ValueError, match="at least 1"):
            ad.set_num_threads(0)
    finally:
        ad.set_num_threads(usual)
