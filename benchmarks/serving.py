"""What `nightseg serve` adds to a model's time, how it bears load, and how quick its page is.

It prints the table of docs/serving.md, and needs `chromium` on PATH.
"""

import math
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import psutil
from measuring import Table, frame, once
from playwright.sync_api import sync_playwright

import nightseg
from nightseg.data.pictures import read_picture, write_picture

CLIENTS, REQUESTS, FRAMES, MOVES = 8, 500, 10_000, 150

# For each move of the pointer: the milliseconds until the browser has drawn the frame that holds it.
TIME_THE_MOVES = """() => {
  window.delays = [];
  addEventListener("pointermove", (event) => requestAnimationFrame(() => {
    const channel = new MessageChannel();  // its message arrives once this frame is drawn
    channel.port1.onmessage = () => delays.push(performance.now() - event.timeStamp);
    channel.port2.postMessage(null);
  }));
}"""


@contextmanager
def server(scratch, model, *input):
    line = [
        sys.executable,
        "-m",
        "nightseg",
        "serve",
        *input,
        "--model",
        model,
        "--out",
        scratch / "out",
        "--port",
        "0",
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), re.search(r"http://([^/]+)", process.stdout.readline())[1]
        finally:
            process.terminate()


def picture(path, size, index=0):
    path.parent.mkdir(exist_ok=True)
    write_picture(path, frame(index, size)[0])
    return path


def post(connection, content):
    """Whether a mask came back."""
    try:
        connection.request("POST", "/segment", content)
        answer = connection.getresponse()
        return answer.read().startswith(b"\x89PNG") and answer.status == 200
    except (OSError, HTTPException):
        return False


def overhead(address, path):
    """The model alone gets decoded pixels, so decoding counts as overhead. The two take turns in blocks."""
    model, pixels, content = nightseg.load("fast"), read_picture(path), path.read_bytes()
    alone, served = [], []
    with closing(HTTPConnection(address)) as connection:
        assert post(connection, content)
        for _ in range(4):
            for times, work in (
                (alone, lambda: model.segment(pixels).mask),
                (served, lambda: post(connection, content)),
            ):
                time.sleep(0.2)  # the other process's threads spin for a while after their work
                times += [once(work) for _ in range(20)]
    alone, served = (1000 * statistics.median(times) for times in (alone, served))
    what = f"time added to `fast` by a request, 640×360 {path.suffix[1:].upper()}"
    return [what, f"{served - alone:.1f} ms, on top of {alone:.1f} ms", "15 ms"]


def load(process, address, content):
    memory = []

    def client(count):
        errors = 0
        with closing(HTTPConnection(address)) as connection:
            for _ in range(count):
                errors += not post(connection, content)
                memory.append(process.memory_info().rss / 1e6)
        return errors

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        errors = sum(pool.map(client, (len(range(first, REQUESTS, CLIENTS)) for first in range(CLIENTS))))
    rate = REQUESTS / (time.perf_counter() - started)
    early, late = max(memory[:100]), max(memory[-100:])
    return [
        [
            f"{CLIENTS} clients, {REQUESTS} requests in all",
            f"{errors} errors, {rate:.0f} requests a second",
            "no error",
        ],
        ["the server's memory in their first 100, and in their last 100", f"{early:.0f} MB, {late:.0f} MB", "flat"],
    ]


def blank_tab(browser):
    return closing(browser.new_page(viewport={"width": 1440, "height": 800}))


def open_page(page, address):
    page.goto(f"http://{address}", wait_until="commit")
    page.wait_for_function(
        "() => document.querySelector('#stage[aria-busy=false] figcaption')?.innerText.includes('sure')"
    )


def first_result(browser, scratch, model):
    folder = scratch / "many"
    if not folder.exists():
        originals = [picture(folder / f"{index:06}.jpg", (720, 1280), index) for index in range(6)]
        for index in range(len(originals), FRAMES):
            os.link(originals[index % len(originals)], folder / f"{index:06}.jpg")
    nightseg.load(model).segment(folder / "000000.jpg")  # a first use downloads and prepares
    times = []
    for _ in range(3):
        with blank_tab(browser) as page:
            started = time.perf_counter()
            with server(scratch, model, folder) as (_, address):
                open_page(page, address)
                times.append(time.perf_counter() - started)
    what = f"from the command to `{model}`'s first result on the page, {FRAMES:,} frames"
    return [what, f"{statistics.median(times):.1f} s", "3 s"]


def brush(browser, scratch):
    path = picture(scratch / "1080p.jpg", (1080, 1920))
    with server(scratch, "fast", path) as (_, address), blank_tab(browser) as page:
        open_page(page, address)
        page.get_by_role("radio", name="car", exact=True).click()
        page.get_by_label("Brush size").fill("60")
        box = page.locator(".pane canvas").first.bounding_box()
        x, y, radius = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, 0.4 * box["height"]
        page.mouse.move(x + radius, y)
        page.mouse.down()
        page.evaluate(TIME_THE_MOVES)
        for step in range(MOVES):
            page.mouse.move(x + radius * math.cos(step / 10), y + radius * math.sin(step / 10))
        delays = page.evaluate("delays")
        with page.expect_response(lambda response: response.request.method == "PUT") as saving:
            started = time.perf_counter()
            page.mouse.up()
        saved = 1000 * (time.perf_counter() - started)
        assert saving.value.ok
    median, slow = statistics.median(delays), statistics.quantiles(delays, n=20)[-1]
    what = "from a move of the brush until it is drawn, 1920×1080: median, 95th percentile"
    return [
        [what, f"{median:.0f} ms, {slow:.0f} ms", "33 ms, two screen frames"],
        ["from the end of a stroke until it is on disk", f"{saved:.0f} ms", ""],
    ]


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        small = [picture(scratch / f"small.{suffix}", (360, 640)) for suffix in ("jpeg", "png")]
        with server(scratch, "fast") as (process, address):
            rows = [*(overhead(address, path) for path in small), *load(process, address, small[0].read_bytes())]
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            rows += [
                *(first_result(browser, scratch, model) for model in ("fast", "default")),
                *brush(browser, scratch),
            ]
    print(Table(["what", "measured", "aim"], rows))


if __name__ == "__main__":
    main()
