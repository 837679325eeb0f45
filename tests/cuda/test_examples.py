import runpy

import pytest
from support import ROOT


@pytest.mark.parametrize("name", ["upload_ring", "download_ring"])
def test_rings(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "all 12 batches are right; pinned memory held: 2 MiB" in capsys.readouterr().out
