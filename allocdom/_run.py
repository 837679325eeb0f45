"""Runs a script, a directory, a zip file or a module as `python` would, with NumPy's arrays in a domain."""

import atexit
import builtins
import contextlib
import os
import pkgutil
import runpy
import sys
from importlib import machinery, util
from pathlib import Path
from types import ModuleType, TracebackType

import allocdom as ad


def run(
    program: str, arguments: list[str], *, is_module: bool, limit: int | None, trace: Path | None, accelerate: bool
) -> None:
    """The domain stays NumPy's allocator until the process ends, so that threads and exit handlers are covered."""
    domain = ad.Domain(os.path.basename(os.path.abspath(program)), limit=limit)
    process, tracing = os.getpid(), contextlib.ExitStack()

    acceleration = ad.accelerate().install() if accelerate else None

    # By then the program's threads have ended, its own exit handlers have run, and any traceback has been printed.
    @atexit.register
    def finish() -> None:
        if os.getpid() == process:
            tracing.close()
            with contextlib.suppress(OSError, ValueError):  # The program may have closed the stream.
                print(f"\n{domain.stats()}\n{domain.pool().stats()}", file=sys.__stderr__)
                if acceleration:
                    print(acceleration.stats(), file=sys.__stderr__)
                if domain.last_refusal:
                    print(f"--limit was reached. Last, {domain.last_refusal}", file=sys.__stderr__)

    if trace:
        tracing.enter_context(ad.trace(trace))
    domain.numpy_allocator(threads=True).__enter__()

    # The module stays in place after the program's last line: pickle and multiprocessing look its classes up there.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv[:] = ["-m" if is_module else program, *arguments]
    try:
        if is_module:
            # This is what the interpreter calls. The public functions of `runpy` discard the module on returning.
            runpy._run_module_as_main(program)  # type: ignore[attr-defined]
        else:
            _run_path(os.getcwd() if program == "." else os.path.join(os.getcwd(), program), main)
    except SystemExit:
        raise
    except BaseException:
        _hide_our_frames()
        raise


def _run_path(path: str, main: ModuleType) -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # `python -m allocdom` has put the working directory there.
    if pkgutil.get_importer(path) is not None:  # a directory or a zip file
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    main.__file__ = path
    contents = Path(path).read_bytes()
    if contents.startswith(util.MAGIC_NUMBER):
        vars(main)["__loader__"] = loader = machinery.SourcelessFileLoader("__main__", path)
        exec(loader.get_code("__main__") or "", vars(main))
    else:
        vars(main)["__loader__"] = machinery.SourceFileLoader("__main__", path)
        exec(compile(contents, path, "exec", dont_inherit=True), vars(main))


def _hide_our_frames() -> None:
    """The interpreter still reports the error, so the exit status and the program's own hook work as usual."""
    programs_hook = sys.excepthook

    def hook(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = programs_hook
        while traceback and traceback.tb_frame.f_globals is not globals():
            traceback = traceback.tb_next
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        programs_hook(error_type, error.with_traceback(traceback), traceback)

    sys.excepthook = hook
