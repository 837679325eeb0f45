import contextlib
import re
import threading

import pytest
from contract import SourceContract, StreamContract
from support import ROOT

import allocdom as ad


class TestSources(SourceContract):
    @pytest.fixture(params=["host", "shared"])
    def place(self, request):
        return {"kind": request.param}


class TestStreams(StreamContract):
    @pytest.fixture(params=[ad.Stream, ad.testing.ManualStream])
    def new_stream(self, request):
        return request.param

    @pytest.fixture
    def place(self):
        return {"kind": "host"}

    @pytest.fixture
    def hold(self):
        @contextlib.contextmanager
        def hold(stream):
            stream.submit((gate := threading.Event()).wait)
            try:
                yield
            finally:
                gate.set()

        return hold


@pytest.mark.parametrize("device", ["cpu", " CPU:0 ", 0])
def test_the_host_is_a_device_too(device):
    assert ad.Domain(device=device).device == 0


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"device": 1}, "no device 1 for host"),
        ({"device": -1, "kind": "device"}, "no device -1"),
        ({"device": "cpu", "kind": "pinned"}, "no device 'cpu' for pinned"),
        ({"device": "gpu:0"}, "such as 'cuda:0'"),
        ({"device": "cuda:first"}, "such as 'cuda:0'"),
    ],
)
def test_a_bad_device_is_named(place, message):
    with pytest.raises(ValueError, match=message):
        ad.Domain(**place)


def test_the_core_names_no_accelerator():
    sources = [path for path in (ROOT / "allocdom" / "_core").rglob("*") if path.suffix in (".py", ".pyx", ".pxd")]
    texts = {path.name: path.read_text().replace("__cuda_array_interface__", "") for path in sources}
    assert len(texts) > 50 and [name for name, text in texts.items() if re.search("(?i)cuda|opencl", text)] == []
