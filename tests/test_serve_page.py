"""The page, in the system's Chromium."""

import base64
import json
import re
import shutil

import cv2
import numpy as np
import pytest
from helpers import opened, save, write
from media import TOY, write_video
from playwright.sync_api import expect, sync_playwright
from servers import HEIGHT, WIDTH, dab, fast, running, street, streets

import nightseg
from nightseg import extras
from nightseg.data.layouts import open_dataset

CHROMIUM = shutil.which("chromium")
EXPORTED_TOY = TOY.with_suffix(".onnx")
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])


@pytest.fixture
def open_tab(browser):
    """Any error in a tab's console fails the test, unless the test takes it out of `errors`."""
    tabs = []
    with browser.new_context(viewport={"width": 1024, "height": 600}) as context:
        yield lambda client: tabs.append(Tab(context.new_page(), client.address)) or tabs[-1]
    assert [error for tab in tabs for error in tab.errors] == []


class Tab:
    def __init__(self, page, address):
        self.page, self.errors = page, []
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.goto(address)
        self.wait()

    def wait(self):
        """Until the wanted frame and its results are drawn."""
        self.page.evaluate("new Promise(requestAnimationFrame)")
        expect(self.page.locator("#stage")).to_have_attribute("aria-busy", "false")

    def close(self):
        """Before its server stops, or its next poll would fail."""
        self.page.close()

    def forgive(self, pattern):
        self.errors = [error for error in self.errors if not re.search(pattern, error)]

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait()

    def choose(self, name):
        self.page.get_by_role("radio", name=name, exact=True).click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def sees(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def drawn(self, pane=0):
        self.wait()
        script = "c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.join()"
        values = self.page.locator(".pane canvas").nth(pane).evaluate(script)
        return np.array(values.split(","), int).reshape(HEIGHT, WIDTH, 4)[..., :3]

    def point(self, x, y):
        """Put the mouse on a pixel of the picture."""
        box = self.page.locator(".pane canvas").first.bounding_box()
        self.page.mouse.move(box["x"] + (x + 0.5) * box["width"] / WIDTH, box["y"] + (y + 0.5) * box["height"] / HEIGHT)

    def drag(self, first, *others, then="Saved"):
        self.point(*first)
        self.page.mouse.down()
        for point in others:
            self.point(*point)
        self.page.mouse.up()
        expect(self.page.locator("#saving")).to_have_text(then)


def marked(out):
    """Each pixel's class name in the one corrected frame on disk."""
    dataset = open_dataset(out / "corrections")
    assert (len(dataset), dataset.faults) == (1, [])
    return np.array([*dataset.classes.names, *[""] * 256])[dataset.load(0)[1]]


def painted(result):
    return result.classes.palette()[result.mask]


def test_looking(open_tab, tmp_path):
    frames = streets(tmp_path / "frames")
    save(frames / f"3 {MARKUP}.png", street(3))
    write(frames / "4.jpg", "broken")
    results = [fast().segment(street(index)) for index in range(4)]
    with running(frames, tmp_path / "out", [fast(), EXPORTED_TOY]) as client:
        tab = open_tab(client)
        page = tab.page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        # Python and JavaScript round a half differently.
        low, high = (f"{100 * results[0].shares['road'] + nudge:.1f}" for nudge in (-0.01, 0.01))
        tab.sees("#legend li:first-child", re.compile(rf"road({low}|{high})%"))

        page.get_by_label("Opacity").fill("1")
        tab.press("l")
        assert np.array_equal(tab.drawn(0), painted(results[0]))
        assert np.array_equal(tab.drawn(1), painted(nightseg.load(EXPORTED_TOY).segment(street())))
        page.get_by_label("Model to compare with").select_option("")
        expect(page.locator(".pane").nth(1)).to_be_hidden()

        page.get_by_label("Brighten").fill("0")
        tab.button("Show only road").click()
        road, drawn = results[0].mask_of("road"), tab.drawn()
        assert (drawn[road] == (128, 64, 128)).all()
        assert np.abs(drawn - street())[~road].mean() < 3
        page.get_by_label("Brighten").fill("1")
        assert np.abs(tab.drawn() - 255 * (street() / 255) ** 0.3)[~road].mean() < 5
        tab.button("Show all").click()

        tab.press("2")
        assert np.corrcoef(tab.drawn().sum(2).ravel(), results[0].confidence.ravel())[0, 1] < -0.9
        tab.point(80, 100)
        tab.sees("#readout", re.compile(rf"{results[0].classes.names[results[0].mask[100, 80]]}\d+% sure"))

        before = page.locator(".pane canvas").first.bounding_box()["width"]
        tab.press("1", "+")
        assert page.locator(".pane canvas").first.bounding_box()["width"] == pytest.approx(1.5 * before, 0.01)

        tab.press("ArrowDown", "ArrowDown", "ArrowDown")
        tab.sees("#frame-name", MARKUP)
        assert np.array_equal(tab.drawn(), painted(results[3]))
        tab.button("Download").click()
        with page.expect_download() as download:
            tab.button("Mask").click()
        assert np.array_equal(opened(download.value.path()), results[3].mask)
        tab.press("Escape", "ArrowDown")
        tab.sees("#placeholder", "4.jpg is empty, or not a picture")

        expect(page.locator("#ranking")).to_have_text("5 files")
        tab.choose("Least sure")
        tab.press("ArrowDown")
        tab.sees("#frame-name", re.compile(f"^{np.argmin([result.mean_confidence for result in results])}"))
        tab.close()


def test_dropping_files_and_moving_through_a_clip(open_tab, tmp_path):
    (tmp_path / "empty").mkdir()
    clip = write_video(tmp_path / "drive.mp4", [street(index) for index in range(6)])
    results = list(fast().stream(clip, smooth=False))
    with running(tmp_path / "empty", tmp_path / "out") as client:
        tab = open_tab(client)
        page = tab.page
        tab.sees("#placeholder", "Drop pictures or clips here")
        script = """files => {
            const dataTransfer = new DataTransfer();
            for (const [name, text] of files) {
                dataTransfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
            }
            document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
        }"""
        page.evaluate(script, [["bad.png", "AAAA"], ["drive.mp4", base64.b64encode(clip.read_bytes()).decode()]])
        tab.sees("#toasts", "bad.png is empty")
        tab.forgive("status of 422")
        tab.sees("#frame-name", "drive.mp4, frame 0")

        page.get_by_label("Opacity").fill("1")
        tab.press("l")
        page.get_by_label("Frame of the clip").fill("4")
        page.locator("#stage").click()
        tab.press("ArrowLeft")
        assert np.array_equal(tab.drawn(), painted(results[3]))
        page.reload()
        tab.sees("#frame-name", "frame 3")
        tab.press("p")
        tab.sees("#frame-name", "frame 5")
        expect(tab.button("Play")).to_be_visible()
        tab.close()


def test_correcting(open_tab, tmp_path):
    out = tmp_path / "out"
    with running(streets(tmp_path / "frames"), out) as client:
        tab = open_tab(client)
        page = tab.page
        tab.choose("bus")
        tab.drag((20, 30), (60, 30))
        stroke = marked(out) == "bus"
        radius = 12 * WIDTH / page.locator(".pane canvas").first.bounding_box()["width"]
        rows, columns = np.indices(stroke.shape)
        distance = np.hypot(rows - 30, columns - columns.clip(20, 60))
        assert stroke[distance < radius - 0.5].all() and (marked(out)[distance > radius + 0.5] == "").all()
        assert (tab.drawn()[stroke] == 255).all(1).any()  # its white edge

        tab.press("n")
        page.keyboard.type(f"{MARKUP}\n")
        expect(page.get_by_role("radio", name=MARKUP)).to_be_checked()
        tab.press("f")
        tab.drag((80, 110))
        guess = np.where(stroke, 255, fast().segment(street()).mask)
        regions = cv2.connectedComponents((guess == guess[110, 80]).view(np.uint8), connectivity=4)[1]
        filled = np.select([stroke, regions == regions[110, 80]], ["bus", MARKUP], "")
        assert np.array_equal(marked(out), filled)

        tab.press("ArrowDown", "ArrowUp")
        for key, expected in (("Control+z", np.where(stroke, "bus", "")), ("Control+Shift+z", filled)):
            tab.press(key)
            tab.sees("#saving", "Saved")
            assert np.array_equal(marked(out), expected)

        tab.press("e", "]", "]")
        tab.drag((20, 30), (60, 30))
        assert "bus" not in marked(out)

        page.reload()
        tab.wait()
        tab.point(80, 110)
        tab.sees("#readout", f"{MARKUP}your mark")
        page.mouse.move(0, 0)
        tab.press("Delete", ".", "w", "Enter")  # the keyboard's pointer starts in the middle
        tab.sees("#saving", "Saved")
        assert (set(marked(out).ravel()), marked(out)[60, 80]) == ({"", "sidewalk"}, "sidewalk")
        tab.close()


def test_two_tabs_and_a_lost_server_lose_no_marks(open_tab, tmp_path):
    frames, out = streets(tmp_path / "frames", 1), tmp_path / "out"
    with running(frames, out) as client:
        first, second = open_tab(client), open_tab(client)
        first.choose("car")
        second.choose("bus")
        second.point(100, 90)
        second.page.mouse.down()
        first.drag((20, 30))
        second.page.mouse.up()
        second.sees("#banners", "corrected in another tab")
        assert set(marked(out).ravel()) == {"", "car"}
        second.button("Add mine on top").click()
        expect(second.page.locator("#saving")).to_have_text("Saved")
        assert (marked(out)[30, 20], marked(out)[90, 100]) == ("car", "bus")
        second.forgive("status of 409")
        second.close()
        first.point(100, 90)
        first.sees("#readout", "busyour mark")

    first.sees("#banners", "The server does not answer")
    first.drag((60, 60), then="Not saved")
    with running(frames, out, port=client.base_url.port):
        expect(first.page.locator("#saving")).to_have_text("Saved")
        assert (marked(out)[60, 60], marked(out)[90, 100]) == ("car", "bus")
        first.close()
    first.forgive("net::ERR_CONNECTION")


def test_relearning(open_tab, tmp_path):
    frames, out = streets(tmp_path / "frames"), tmp_path / "out"
    with running(frames, out, [TOY], budget={"steps": 2}) as client:
        tab = open_tab(client)
        expect(tab.button("Relearn")).to_be_disabled()
        tab.page.get_by_label("New class").fill("cone")
        tab.button("Add").click()
        expect(tab.page.get_by_role("radio", name="cone")).to_be_checked()
        tab.drag((20, 30), (100, 90))

        tab.button("Relearn").click()
        tab.button("Cancel").first.click()
        tab.sees("#relearn-note", "cancelled")
        assert not list((out / "models").iterdir())

        tab.button("Relearn").click()
        expect(tab.page.locator("#relearn-running")).to_be_visible()
        tab.press("ArrowDown")
        tab.drag((50, 50))  # the page stays usable
        tab.sees(".pane:first-child figcaption", re.compile(r"taught-1\d+% sure"))
        tab.sees(".pane:nth-child(2) figcaption", TOY.name)
        run = out / "models/taught-1"
        tab.sees("#relearn-note", json.loads((run / "metrics.json").read_text())["held_out"]["summary"])
        assert nightseg.load(run).classes == [*nightseg.load(TOY).classes, "cone"]
        assert (len(open_dataset(run / "corrections")), len(open_dataset(out / "corrections"))) == (1, 2)
        tab.close()
    with running(frames, out) as client:
        assert client.get("/model", params={"model": str(run)}).json()["classes"][-1] == "cone"


def test_relearning_says_what_stops_it(open_tab, tmp_path, monkeypatch):
    frames, out = streets(tmp_path / "frames", 1), tmp_path / "out"
    monkeypatch.setitem(extras._MODULES, "train", ("not_installed",))
    with running(frames, out) as client:
        client.mark(client.frame("0.png"), dab(), ["car"])
        tab = open_tab(client)
        expect(tab.button("Relearn needs the train extra")).to_be_disabled()
        tab.sees("#relearn-note", 'pip install ".[train]"')
        tab.close()
