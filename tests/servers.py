"""Servers for the tests, each on a free port of the loopback address."""

import re
import socket
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from functools import cache

import httpx2
import numpy as np
import uvicorn
from helpers import NIGHTSEG, SAMPLE, save
from PIL import Image

import nightseg
from nightseg.serving.app import make_app
from nightseg.serving.models import LoadOptions
from nightseg.serving.views import run_lengths
from nightseg.serving.workspace import Workspace

WIDTH, HEIGHT = 160, 120


@cache
def fast():
    return nightseg.load("fast")


def street(index=0):
    with Image.open(SAMPLE / f"night/images/rendered-{index}.jpg") as picture:
        return np.array(picture.resize((WIDTH, HEIGHT)))


def streets(folder, count=3):
    for index in range(count):
        save(folder / f"{index}.png", street(index))
    return folder


class Client(httpx2.Client):
    """It also does what the page does."""

    def __init__(self, address):
        super().__init__(base_url=address, timeout=60, trust_env=False)
        self.address = address

    def sources(self):
        return {name: id for id, name, _ in self.get("/page/workspace").json()["sources"]}

    def frame(self, name, number=0):
        return f"/page/frames/{self.sources()[name]}/{number}"

    def marks(self, frame):
        """Each pixel's class name, or ""."""
        answer = self.get(f"{frame}/marks").raise_for_status().json()
        names = [one["name"] for one in answer["classes"]] + [""] * 256
        return np.repeat([names[value] for value in answer["values"]], answer["lengths"])

    def mark(self, frame, mask, names, version=None):
        version = version or self.get(f"{frame}/marks").json()["version"]
        return self.put(f"{frame}/marks", json={**run_lengths(mask), "classes": names, "version": version})

    def finished_job(self, kind):
        return until(lambda: (job := self.get("/page/status").json()["jobs"][kind])["state"] != "running" and job)


def dab(value=0, at=np.s_[10:20, 30:50], size=(HEIGHT, WIDTH)):
    mask = np.full(size, 255, np.uint8)
    mask[at] = value
    return mask


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


@contextmanager
def running(input, out, models=None, token=None, budget=None, port=0):
    """A server in a thread of this process."""
    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        closing(Workspace(input, models or [fast()], out, LoadOptions(), budget or {})) as workspace,
        Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(make_app(workspace, token), log_config=None, ws="none", timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def command(*arguments, line=NIGHTSEG):
    """The command in a process of its own, and a client of it."""
    with subprocess.Popen([*line, "serve", *map(str, arguments), "--port", "0"], stdout=subprocess.PIPE) as process:
        try:
            with Client(re.search(r"http://\S+(?=/)", process.stdout.readline().decode())[0]) as client:
                yield process, client
        finally:
            process.kill()
