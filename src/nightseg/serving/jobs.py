"""Long work in a process of its own, so that the server stays responsive, and survives a crash of the work."""

import json
import shutil
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

_SECONDS_TO_STOP = 3  # then it is killed, which loses nothing: its folder goes anyway


class Job:
    """A task of `worker.py`. `folder` is the job's own, and is removed unless the task ends well.

    Closing the worker's input cancels it, so it also stops if the server is killed.
    """

    def __init__(self, task: str, arguments: dict[str, Any], folder: Path, result: Path) -> None:
        self.id, self.result, self._folder = uuid.uuid4().hex, result, folder
        self.state: Literal["running", "done", "failed", "cancelled"] = "running"
        self._report: dict[str, Any] = {"stage": "starting", "share": None, "message": ""}
        self._started, self._cancelled = time.monotonic(), False
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "nightseg.serving.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for the server, which then cancels the job
        )
        self._request = json.dumps({"task": task, "arguments": arguments})
        self._sending = threading.Lock()
        self._follower = threading.Thread(target=self._follow, name="nightseg-job", daemon=True)
        self._follower.start()

    def status(self) -> dict[str, Any]:
        stage = {"stage": "stopping"} if self._cancelled else {}
        seconds = round(time.monotonic() - self._started)
        return {
            **self._report,
            **stage,
            "id": self.id,
            "state": self.state,
            "seconds": seconds,
            "result": str(self.result),
        }

    def cancel(self) -> None:
        if self.state == "running" and not self._cancelled:
            self._cancelled = True
            self._close_input()
            timer = threading.Timer(_SECONDS_TO_STOP, self._process.kill)
            timer.daemon = True
            timer.start()

    def wait(self) -> None:
        self._follower.join()

    def _close_input(self) -> None:
        with self._sending, suppress(OSError):
            self._process.stdin.close()

    def _follow(self) -> None:
        with self._sending, suppress(OSError, ValueError):  # it may have ended, or been cancelled, already
            print(self._request, file=self._process.stdin, flush=True)
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError):  # a killed process may leave half a line
                    self._report = self._report | json.loads(line)
        status = self._process.wait()
        self._close_input()
        if self._report.get("done"):
            self.state = "done"
            return
        shutil.rmtree(self._folder, ignore_errors=True)
        if not self._cancelled and not self._report["message"]:
            self._report["message"] = f"Its process ended with status {status}. The machine may be out of memory."
        self.state = "cancelled" if self._cancelled else "failed"
