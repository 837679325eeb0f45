import numpy as np
import pytest

from allocdom._core.base.sizes import format_size, parse_size


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0, 0),
        (np.int64(7), 7),
        ("512MiB", 512 << 20),
        ("2 GB", 2 * 10**9),
        (" 2gib\n", 2 << 30),
        ("1.5 KIB", 1536),
        (".5k", 500),
        ("4Gi", 4 << 30),
        ("10 bytes", 10),
        ("1_000", 1000),
        ("4.096E+03", 4096),
        ("0.1 MB", 100_000),
    ],
)
def test_sizes_as_people_type_them(given, expected):
    assert parse_size(given) == expected


@pytest.mark.parametrize(
    "given", [-4, 2**64 - 4, "", "MB", "-1kB", "1,5 GB", "1.5", "2 XB", "1e-3", "1e99", "9" * 5000]
)
def test_bad_sizes(given):
    with pytest.raises(ValueError, match="size"):
        parse_size(given)


@pytest.mark.parametrize("given", [1.5, None, True, b"1", [1]])
def test_sizes_of_the_wrong_type(given):
    with pytest.raises(TypeError, match="int or text"):
        parse_size(given)


def test_format():
    assert [format_size(n) for n in (0, 1023, 1024, 3 << 29)] == ["0 B", "1023 B", "1 KiB", "1.5 GiB"]
