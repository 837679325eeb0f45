"""An asyncio service whose requests queue for memory instead of failing.

python examples/service.py --limit 256MiB
curl "127.0.0.1:8000/report?rows=1000000"
curl 127.0.0.1:8000/metrics
"""

import argparse
import asyncio
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

import allocdom as ad

REGIONS = ["north", "east", "south", "west"]
WAIT_SECONDS = 60


def sales_report(rows):
    """Revenue by region, over made-up sales. NumPy draws them, pandas groups them, and Arrow counts the large ones."""
    rng = np.random.default_rng(rows)
    sales = pd.DataFrame(
        {
            "region": pd.Categorical.from_codes(rng.integers(0, len(REGIONS), rows, np.int8), REGIONS),
            "revenue": rng.lognormal(3, 1, rows) * rng.integers(1, 10, rows),
        },
        copy=False,
    )
    by_region = sales.groupby("region")["revenue"].agg(["sum", "median"])
    table = pa.Table.from_pandas(sales, nthreads=1)
    large = table.filter(pc.greater(table["revenue"], 500))
    return {"regions": by_region.round(2).to_dict("index"), "large_sales": large.num_rows}


def memory_for(rows):
    """From the `stats().peak` of a few trial requests, with a margin."""
    return 48 * rows + (1 << 20)


class DomainCollector:
    """Gives Prometheus a domain's statistics."""

    def __init__(self, domain):
        self.domain = domain

    def collect(self):
        stats = self.domain.stats()
        yield GaugeMetricFamily("allocdom_limit_bytes", "The budget", stats.limit)
        yield GaugeMetricFamily("allocdom_in_use_bytes", "Allocated, charged or metered", stats.in_use)
        yield GaugeMetricFamily("allocdom_peak_bytes", "The most that has been in use", stats.peak)
        yield GaugeMetricFamily("allocdom_set_aside_bytes", "Reserved, and not used yet", stats.set_aside)
        yield GaugeMetricFamily("allocdom_waiting", "Reservations that wait", stats.waiting)
        yield CounterMetricFamily("allocdom_limit_refusals", "Requests that a limit refused", stats.limit_refusals)


class Service:
    def __init__(self, limit, threads):
        self.domain = ad.Domain("service", limit=limit)
        self.domain.meter(pa.total_allocated_bytes)  # Arrow has an allocator of its own.
        self.threads = ThreadPoolExecutor(threads)
        self.metrics = CollectorRegistry()
        self.metrics.register(DomainCollector(self.domain))

    async def report(self, rows):
        async with self.domain.reservation(memory_for(rows), wait=WAIT_SECONDS) as request:
            return await asyncio.get_running_loop().run_in_executor(self.threads, request.bind(sales_report), rows)

    async def answer(self, target):
        url = urlsplit(target)
        if url.path == "/metrics":
            return HTTPStatus.OK, generate_latest(self.metrics).decode()
        if url.path != "/report":
            return HTTPStatus.NOT_FOUND, "ask for /report?rows=N or /metrics"
        (rows, *_) = parse_qs(url.query).get("rows", [""])
        if not (rows.isdecimal() and len(rows) <= 12 and int(rows) > 0):
            return HTTPStatus.BAD_REQUEST, "rows must be a whole number above 0, of at most 12 digits"
        try:
            return HTTPStatus.OK, json.dumps(await self.report(int(rows)))
        except ad.OutOfMemoryError as error:
            return HTTPStatus.SERVICE_UNAVAILABLE if error.retryable else HTTPStatus.BAD_REQUEST, str(error)

    async def serve_connection(self, reader, writer):
        """Just enough HTTP for curl and Prometheus. A real service would use a web framework."""
        with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError, asyncio.LimitOverrunError):
            words = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split()
            status, text = await self.answer(words[1] if len(words) > 1 else "")
            head = f"HTTP/1.0 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n\r\n"
            writer.write(f"{head}{text.rstrip()}\n".encode())
            await writer.drain()


async def serve(service, port):
    async with await asyncio.start_server(service.serve_connection, "127.0.0.1", port) as server:
        print(f"listening on http://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
        await server.serve_forever()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--limit", default="256MiB", help="a size, or a share of the container's memory such as 80%%")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    options = parser.parse_args()
    try:
        asyncio.run(serve(Service(options.limit, options.threads), options.port))
    except (ValueError, OSError, OverflowError) as error:
        parser.error(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
