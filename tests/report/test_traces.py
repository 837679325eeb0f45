import gzip
import inspect
import itertools
import json
import os
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import ROOT, MiB, run_python, run_script, unsanitized

import allocdom as ad
from allocdom import report
from allocdom.report import _reading as events
from allocdom.report._analysis import Analysis

HOSTILE = '<img src=x onerror="document.title=1"></script>&amp;'


@pytest.fixture
def recorded(tmp_path):
    path, root, stream = tmp_path / "run.trace", ad.Domain("root", limit="64MiB"), ad.testing.ManualStream("loader")
    earlier = root.allocate(100)
    with ad.trace(path):
        child = root.child(HOSTILE)
        large = child.allocate(10 * MiB)
        large[:1].fill(0, stream=stream)
        with pytest.raises(ad.BusyError):
            large.copy()
        with pytest.raises(ad.OutOfMemoryError):
            child.allocate("1GiB")
        stream.complete()
        with root.numpy_allocator():
            kept = np.empty(1000)
        del large, earlier
    del kept
    return path


def test_what_a_trace_holds(recorded):
    trace = report.read_trace(recorded)
    assert trace.complete and sorted(trace.domain_names.values()) == [HOSTILE, "root"]
    assert trace.of_type(events.ALLOCATE)["nbytes"].tolist() == [100, 10 * MiB, 8000]
    assert trace.of_type(events.FREE)["nbytes"].tolist() == [10 * MiB, 100]
    assert trace.of_type(events.RESERVED)["nbytes"].max() > 10 * MiB
    assert trace.texts[trace.of_type(events.STREAM_WRITE)["text"][0]] == "loader"
    assert (np.diff(trace.events["nanoseconds"]) >= 0).all()

    analysis = Analysis(trace)
    assert analysis.peak == 10 * MiB + 8100
    top, *_ = analysis.holders(analysis.live_after(analysis.peak_position))
    assert top.site.endswith("test_traces.py:29") and top[1:] == (HOSTILE, 1, 10 * MiB)
    assert [holder.nbytes for holder in analysis.holders(analysis.live_after(len(analysis.changes)))] == [8000]
    assert [(series.name, series.nbytes.max()) for series in analysis.domains()] == [
        ("root", analysis.peak),
        (HOSTILE, 10 * MiB),
    ]
    (blocks,) = analysis.block_maps()
    assert blocks.filled.sum() * blocks.cell_bytes == pytest.approx(analysis.peak)
    assert sorted(text.split()[0] for text, _ in analysis.refusals()) == ["BusyError", "OutOfMemoryError"]


def test_a_stored_trace_of_format_1():
    trace = report.read_trace(ROOT / "tests/report/format_1.trace")
    assert trace.complete and sorted(trace.domain_names.values()) == ["größe", "root"]
    assert trace.of_type(events.ALLOCATE)["nbytes"].tolist() == [100, 3000]
    assert trace.of_type(events.FREE)["nbytes"].tolist() == [3000]
    assert trace.texts[trace.of_type(events.STREAM_WRITE)["text"][0]] == "loader"
    analysis = Analysis(trace)
    assert analysis.peak == 3100 and [text.split()[0] for text, _ in analysis.refusals()] == ["OutOfMemoryError"]


def test_a_file_cut_anywhere_opens_up_to_the_cut(recorded, tmp_path):
    data, cut = recorded.read_bytes(), tmp_path / "cut.trace"
    whole = report.read_trace(recorded).events
    for length in range(20, len(data), 7):
        cut.write_bytes(data[:length])
        trace = report.read_trace(cut)
        assert not trace.complete and (trace.events == whole[: len(trace.events)]).all()
        analysis = Analysis(trace)
        analysis.domains(), analysis.pools(), analysis.block_maps(), analysis.holders(analysis.live_after(9))
    assert len(trace.events) == len(whole) - 1


def test_a_crash_and_a_fork_leave_a_readable_trace(tmp_path):
    run_script(f"""
        with ad.trace({str(tmp_path / "crash.trace")!r}):
            dom = ad.Domain()
            if os.fork() == 0:
                [dom.allocate(7) for _ in range(5000)]
                os._exit(0)
            os.wait()
            for _ in range(5000):
                dom.allocate(1)
            os._exit(0)
    """)
    sizes = report.read_trace(tmp_path / "crash.trace").of_type(events.ALLOCATE)["nbytes"]
    assert len(sizes) > 4400 and set(sizes) == {1}


def test_thinning_keeps_a_spike(tmp_path, dom):
    with ad.trace(tmp_path / "long.trace", sites=False):
        for i in range(50_000):
            dom.allocate(999 if i == 31_337 else 1)
    (series,) = Analysis(report.read_trace(tmp_path / "long.trace")).domains()
    assert len(series.nbytes) < 2000 and series.nbytes.max() == 999


def test_recording_errors(tmp_path, dom):
    with ad.trace(tmp_path / "a"), pytest.raises(RuntimeError, match="already"), ad.trace(tmp_path / "b"):
        pass
    with pytest.raises(OSError, match="cut short"), ad.trace("/dev/full"):
        dom.allocate(1)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@unsanitized
def test_the_page_in_a_browser(recorded, tmp_path):
    pytest.importorskip("plotly")
    page = run_python("-m", "allocdom", "report", recorded).stdout.strip()
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", f"file://{page}"], capture_output=True, text=True, timeout=120
    ).stdout
    assert not re.search(r"<(script|link)[^>]* (src|href)=", re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", dom))
    shown = re.sub(r"(?s)<script.*?</script>|data-unformatted=\"[^\"]*\"", "", dom)
    as_text = '&lt;img src=x onerror="document.title=1"&gt;&lt;/script&gt;&amp;amp;'
    assert "<title>run.trace</title>" in shown and "<img" not in shown
    assert f"<td>{as_text}</td>" in shown and f">{as_text}</text>" in shown
    assert shown.count('class="js-line"') >= 3 and "<image" in shown and "test_traces.py:29" in shown


def test_export_for_perfetto(recorded):
    with open(run_python("-m", "allocdom", "export", recorded).stdout.strip()) as file:
        exported = json.load(file)["traceEvents"]
    assert [event["args"]["bytes"] for event in exported if HOSTILE in event["name"]] == [10 * MiB, 0]
    assert "loader writes" in [event["name"] for event in exported]


def test_replaying_our_own_trace(recorded):
    assert report.replay(recorded).peak_in_use == 10 * MiB + 8100
    assert "5 events" in run_python("-m", "allocdom", "replay", recorded).stdout


@pytest.mark.parametrize(
    "text",
    [
        "op,id,nbytes,stream\na,0,100,0\na,1,1024,0\nf,0,100,0\n",
        "\ufeffMy run\r\n\r\nID; NBytes; Op\r\n0;100;A\r\n;;\r\n1; 1 KiB ;a\r\n0;;F",
        'op\tid\tnbytes\n# first\n"a"\tx\t100.0\na\ty\t1024\nfree\tx\n',
    ],
)
def test_replaying_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "plain.csv").write_bytes(text.encode())
    (tmp_path / "packed.CSV.GZ").write_bytes(gzip.compress(text.encode()))
    assert {report.replay(path)[::2] for path in tmp_path.iterdir()} == {(3, 1124)}


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("x,1,5", "op must be"),
        ("a,0,5", "already allocated"),
        ("f,1,5", "not allocated"),
        ("a,1,-5", "size"),
        ("a,1", "size"),
    ],
)
def test_a_bad_row_is_reported_with_its_line(tmp_path, row, problem):
    (tmp_path / "bad.csv").write_text(f"op,id,nbytes\na,0,1\n\n{row}\n")
    with pytest.raises(ValueError, match=f"bad.csv: line 4: .*{problem}"):
        report.replay(tmp_path / "bad.csv")


def test_files_that_are_not_traces(tmp_path, recorded):
    (tmp_path / "newer").write_bytes(recorded.read_bytes()[:16] + b"\x63\0\0\0")
    (tmp_path / "text").write_text("hello")
    for command, name, problem in [
        ("export", "newer", "newer allocdom"),
        ("export", "text", "not an allocdom trace"),
        ("replay", "text", "header"),
        ("report", "absent", "No such file"),
    ]:
        result = run_python("-m", "allocdom", command, tmp_path / name, check=False)
        assert result.returncode == 1 and problem in result.stderr and "Traceback" not in result.stderr


def test_a_pytorch_snapshot_is_named_and_never_unpickled(tmp_path):
    (tmp_path / "snapshot.pickle").write_bytes(pickle.dumps({"segments": [], "device_traces": [[]]}))
    for read in (report.read_trace, report.replay):
        with pytest.raises(ValueError, match="PyTorch memory snapshot"):
            read(tmp_path / "snapshot.pickle")


def test_sizes_as_a_spreadsheet_writes_them(tmp_path):
    (tmp_path / "sheet.csv").write_text("op,id,nbytes\na,0,4.096E+03\na,1,1e2\n")
    assert report.replay(tmp_path / "sheet.csv").peak_in_use == 4196


def with_changed_event(data, event, field, value):
    changed = event.copy()
    changed[field] = value
    return data.replace(event.tobytes(), changed.tobytes())


def test_a_changed_id_is_named(recorded):
    (freed, *_) = report.read_trace(recorded).of_type(events.FREE)
    recorded.write_bytes(with_changed_event(recorded.read_bytes(), freed, "id", 1 << 40))
    with pytest.raises(ValueError, match=r"damaged: event \d+ of \d+ frees an id that was never allocated"):
        report.replay(recorded)


def test_any_changed_field_is_either_harmless_or_called_damage(recorded, tmp_path):
    data, outcomes = recorded.read_bytes(), set()
    for event in report.read_trace(recorded).events:
        for field, value in itertools.product(event.dtype.names, [0, 3, 99_999, -1]):
            recorded.write_bytes(with_changed_event(data, event, field, np.int64(value).astype(event[field].dtype)))
            try:
                analysis = Analysis(report.read_trace(recorded))
            except ValueError as error:
                assert "is damaged" in str(error)
                outcomes.add("damaged")
                continue
            assert analysis.holders(analysis.live_after(analysis.peak_position)) and analysis.block_maps()
            assert analysis.domains() and analysis.pools() and analysis.refusals()
            report.write_perfetto(recorded, tmp_path / "out.json")
            outcomes.add("harmless")
    assert outcomes == {"damaged", "harmless"}


def test_a_line_in_a_library_comes_with_the_users_own(tmp_path, dom):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"x": np.arange(1000.0)[::-1]})
    with ad.trace(tmp_path / "sort.trace"), dom.numpy_allocator():
        leaked, line = frame.sort_values("x"), inspect.currentframe().f_lineno
    sites = [allocation.site for allocation in dom.live()]
    assert len(leaked) and sites
    assert all(re.fullmatch(rf".*pandas.*:\d+, called from .*test_traces.py:{line}", site) for site in sites)
