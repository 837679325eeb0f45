"""A pytest plugin that runs another library's tests inside `accelerate()`."""

import allocdom as ad

block = ad.accelerate().install()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"calls served: {sum(counts.served for counts in block.stats().calls.values())}")
