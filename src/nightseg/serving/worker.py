"""The process of a job. It reads its task as a line of JSON, and reports in lines of JSON."""

import _thread
import json
import os
import shutil
import sys
import threading
import traceback
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import nightseg
from nightseg.errors import NightsegError
from nightseg.files import atomic
from nightseg.serving.refusals import describe_fault

Report = Callable[..., None]

_NICENESS = 5  # the page's requests come first


def write_zip(folder: Path, file: Path) -> None:
    """Without compression, which gains nothing on pictures and videos."""
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.name.endswith("-lock"):
                archive.write(path, os.fsencode(path.relative_to(folder)).decode(errors="backslashreplace"))


def _teach(arguments: dict[str, Any], report: Report, cancel: threading.Event) -> None:
    nightseg.teach(**arguments, progress=lambda stage, share: report(stage=stage, share=share), cancel=cancel)


def _segment(arguments: dict[str, Any], report: Report, cancel: threading.Event) -> None:
    """Leaves a zip of the results in place of their folder."""

    def interrupt_when_cancelled() -> None:
        cancel.wait()
        _thread.interrupt_main()

    threading.Thread(target=interrupt_when_cancelled, daemon=True).start()
    folder, archive = Path(arguments["out"]), Path(arguments.pop("archive"))
    report(stage="segmenting")
    try:
        nightseg.segment(**arguments)
    except NightsegError as error:
        if not (folder / "frames.csv").exists():
            raise
        report(message=str(error).replace(str(folder), archive.name))  # some inputs failed, and the others are there
    report(stage="packing")
    with atomic(archive) as partial:
        write_zip(folder, partial)
    shutil.rmtree(folder)


def main() -> None:
    reports = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints stays out of the reports
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    if not (line := sys.stdin.readline()):
        return
    request, cancel = json.loads(line), threading.Event()

    def report(**fields: Any) -> None:
        with suppress(OSError):  # the server is gone, and `cancel` is about to be set
            os.write(reports, f"{json.dumps(fields)}\n".encode())

    def cancel_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        cancel.set()

    threading.Thread(target=cancel_when_input_closes, daemon=True).start()
    try:
        {"teach": _teach, "segment": _segment}[request["task"]](request["arguments"], report, cancel)
        report(done=True)
    except (Exception, KeyboardInterrupt) as error:
        if not cancel.is_set():
            report(message=describe_fault(error))
            if not isinstance(error, NightsegError | OSError | MemoryError):
                traceback.print_exc()


if __name__ == "__main__":
    main()
