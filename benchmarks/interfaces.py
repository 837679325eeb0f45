"""The same operations through each other way that users reach them, at sizes that nothing was tuned to."""

import dataclasses
import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import allocdom as ad
from benchmarks.array_operations import fused_case
from benchmarks.linear_algebra import Form, cholesky_case, general_case, matmul_case, substitution_case

TARGET = 0.97
WORKERS = {count: ThreadPoolExecutor(count) for count in (1, 2)}


def problems(interface):
    form = Form("d", "C", True, interface)
    for batch, n in [((), 11), ((), 187), ((2003,), 5)]:
        yield cholesky_case(form, batch, n, TARGET)
        yield matmul_case(form, batch, n, TARGET)
        for name in ("cho_solve", "solve_triangular"):
            yield substitution_case(form, batch, n, TARGET, name)
        for name in ("solve", "inv"):
            yield general_case(form, batch, n, TARGET, name)
    for shape, name in itertools.product([(3, 37), (411, 613)], ["softmax", "layer_norm", "gelu"]):
        yield fused_case(name, shape, "f", interface)


def _with_argument(statement, argument):
    return f"{statement.removesuffix(')')}, {argument})"


def _rewritten(case, way, ours, peer, **names):
    return dataclasses.replace(
        case,
        label=case.label.replace("buffer", way),
        ours=ours,
        peers={name: peer(statement) for name, statement in case.peers.items()},
        names={**case.names, **names},
    )


def _calls(case):
    """Enough to outweigh waking a thread."""
    return 4 if case.threaded else 200


def with_out(case):
    return _rewritten(case, "out=", _with_argument(case.ours, "out=result"), str, result=eval(case.ours, case.names))


def queued(case):
    """A run of calls on a host stream, against the same on a `ThreadPoolExecutor`."""
    calls = f"for _ in range({_calls(case)})"
    ours = f"[{_with_argument(case.ours, 'stream=stream')} {calls}]; stream.synchronize()"
    peer = f"[worker.submit(lambda: {{}}) {calls}][-1].result()".format
    label = f"stream, {_calls(case)} calls"
    return _without_limits(_rewritten(case, label, ours, peer, stream=ad.Stream(), worker=WORKERS[1]))


def _in_two_threads(count, call):
    def repeat():
        for _ in range(count):
            call()

    for future in [WORKERS[2].submit(repeat) for _ in range(2)]:
        future.result()


def from_two_threads(case):
    wrap, both = "both(lambda: {})".format, functools.partial(_in_two_threads, _calls(case))
    label = f"two threads, {_calls(case)} calls each"
    return _without_limits(_rewritten(case, label, wrap(case.ours), wrap, both=both))


def _without_limits(case):
    """The counts of bytes and flops are for one call."""
    return dataclasses.replace(case, bytes_moved=0, flops=0)


def rows(full):
    cases = [problems("strided"), *(map(way, problems("buffer")) for way in (with_out, queued, from_two_threads))]
    return (case for case in itertools.chain(*cases) if case.peers)
