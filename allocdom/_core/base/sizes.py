"""Byte counts to and from text."""

import operator
import re
from typing import SupportsIndex

from allocdom._core.base.container import container_memory

# Far above any machine, and low enough that sums of sizes cannot overflow 64 bits.
MAX_BYTES = 1 << 56

_PREFIXES = "kmgtp"
_SIZE = r"\s*(\d{1,30}(?:_\d{3}){0,9})?(?:\.(\d{0,30}))?(?:e\+?(\d\d?))?\s*(?:([kmgtp])(i)?)?(?:b|bytes?)?\s*"


def parse_size(size: SupportsIndex | str, what: str = "size") -> int:
    """Bytes in an int or in text. "2 GB" and "2G" are powers of 1000, "2GiB" of 1024."""
    if isinstance(size, str):
        count = _parse_text(size, what)
    elif isinstance(size, bool) or not isinstance(size, SupportsIndex):
        raise TypeError(f"{what} must be an int or text such as '512MiB', not {type(size).__name__}")
    else:
        count = operator.index(size)
    if not 0 <= count <= MAX_BYTES:
        raise ValueError(f"{what} must be between 0 and {format_size(MAX_BYTES)}, not {size!r}")
    return count


def parse_share(limit: object) -> float | None:
    """0.8 for "80%". None for anything that is not text ending in a percent sign."""
    if not (isinstance(limit, str) and limit.rstrip().endswith("%")):
        return None
    match = re.fullmatch(r"(\d{1,3}(?:\.\d{0,30})?|\.\d{1,30})\s*%", limit.strip())
    if match is None or float(match[1]) > 100:
        raise ValueError(f"cannot read {limit[:50]!r} as a limit: a share is between '0%' and '100%', such as '12.5%'")
    return float(match[1]) / 100


def parse_limit(limit: SupportsIndex | str) -> int:
    """Bytes in a size, or in a share of the container's memory such as "80%"."""
    share = parse_share(limit)
    return parse_size(limit, "limit") if share is None else int(share * container_memory())


def _parse_text(text: str, what: str) -> int:
    match = re.fullmatch(_SIZE, text.lower()) if len(text) < 200 else None
    if match is None or not (match[1] or match[2]):
        raise ValueError(
            f"cannot read {text[:50]!r} as a {what}: write a number that is not negative and has no commas, "
            "then a unit, such as '512MiB' or '1.5 GB'"
        )
    whole, fraction, exponent, prefix, binary = match.groups("")
    unit: int = (1024 if binary else 1000) ** (_PREFIXES.index(prefix) + 1) if prefix else 1
    scale: int = 10 ** len(fraction)
    count, remainder = divmod(int(whole + fraction) * unit * 10 ** int(exponent or 0), scale)
    if remainder and not prefix:
        raise ValueError(f"the {what} {text!r} is not a whole number of bytes: is its unit missing?")
    return int(count)


def format_size(nbytes: int) -> str:
    """A size for people to read, such as "1.5 MiB"."""
    power = min((max(nbytes, 1).bit_length() - 1) // 10, len(_PREFIXES))
    if power == 0:
        return f"{nbytes} B"
    return f"{nbytes / 1024**power:.4g} {_PREFIXES[power - 1].upper()}iB"
