import pytest
from contract import SourceContract, StreamContract
from gpu import KINDS, held, managed, two_gpus

from allocdom import cuda


class TestSources(SourceContract):
    @pytest.fixture(params=[*KINDS, pytest.param("second GPU", marks=two_gpus)])
    def place(self, request):
        return {"kind": "device", "device": "cuda:1"} if request.param == "second GPU" else {"kind": request.param}


class TestStreams(StreamContract):
    @pytest.fixture
    def new_stream(self):
        return cuda.Stream

    @pytest.fixture(params=["pinned", pytest.param("managed", marks=managed)])
    def place(self, request):
        return {"kind": request.param}

    @pytest.fixture
    def hold(self):
        return held
