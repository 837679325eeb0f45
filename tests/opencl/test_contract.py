import contextlib

import pytest
from contract import SourceContract, StreamContract

from allocdom import opencl


class TestSources(SourceContract):
    @pytest.fixture(params=["device", "managed", "pinned"])
    def place(self, request, device):
        return {"kind": request.param, "device": device}


class TestStreams(StreamContract):
    @pytest.fixture(params=["ours", "another context's"])
    def new_stream(self, request, cl, device):
        if request.param == "ours":
            return lambda: opencl.Stream(device)
        return lambda: opencl.Stream.wrap(cl.CommandQueue(cl.Context(opencl.Stream(device).context.devices)))

    @pytest.fixture
    def place(self, device):
        return {"kind": "managed", "device": device}

    @pytest.fixture
    def hold(self, stop):
        @contextlib.contextmanager
        def hold(stream):
            release = stop(stream.queue)
            yield
            release()

        return hold
