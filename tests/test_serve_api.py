"""The HTTP API, the guard, and the command."""

import io
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder
from helpers import ROOT, SAMPLE, opened, save
from PIL import Image
from servers import command, fast, running, street, until

import nightseg
from nightseg import extras
from nightseg.serving import api, bodies

PICTURE = SAMPLE / "night/images/rendered-0.jpg"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    out = tmp_path_factory.mktemp("serve") / "out"
    with running(None, out) as client:
        yield client
    assert not out.exists()


def post(client, content=None, **query):
    return client.post("/segment", content=PICTURE.read_bytes() if content is None else content, params=query)


def pixels(answer):
    assert answer.headers["content-type"] == "image/png", answer.text
    return opened(io.BytesIO(answer.content))


def unfinished_request(client, length):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=30)
    connection.sendall(f"POST /segment HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode())
    return connection


def test_every_form_equals_the_python_api(client):
    result = fast().segment(PICTURE)
    assert Image.open(io.BytesIO(post(client).content)).mode == "P"
    assert np.array_equal(pixels(post(client)), result.mask)
    assert np.array_equal(pixels(post(client, size="128x96")), fast().segment(PICTURE, size=(128, 96)).mask)
    overlay = post(client, format="overlay", opacity=0.8, outlines=True, only="road,car")
    assert np.array_equal(pixels(overlay), result.overlay(0.8, outlines=True, only=["road", "car"]))
    assert np.allclose(pixels(post(client, format="confidence")) / 65535, result.confidence, atol=1e-4)
    height, width = result.mask.shape
    expected = {"width": width, "height": height, "confidence": result.mean_confidence, "shares": result.shares}
    assert post(client, format="json").json() == expected


def test_a_form_and_curls_default_type_give_the_same_mask(client):
    as_form = client.post("/segment", files={"image": ("a.jpg", PICTURE.read_bytes())}, data={"note": "x"})
    as_curl = client.post(
        "/segment", content=PICTURE.read_bytes(), headers={"content-type": "application/x-www-form-urlencoded"}
    )
    assert as_form.content == as_curl.content == post(client).content


def test_turned_and_transparent_pictures_are_read_as_files_are(client, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    half_clear = np.dstack([street(), np.tri(120, 160, dtype=np.uint8) * 255])
    for path in (save(tmp_path / "turned.jpg", street(), exif=exif), save(tmp_path / "clear.png", half_clear)):
        assert np.array_equal(pixels(post(client, path.read_bytes())), fast().segment(path).mask)


def test_clients_at_once_each_get_their_own_mask(client):
    pictures = [path.read_bytes() for path in sorted(PICTURE.parent.iterdir())[:4]]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda picture: post(client, picture), pictures * 2))
    for answer, mask in zip(answers, [fast().segment(picture).mask for picture in pictures] * 2, strict=True):
        assert np.array_equal(pixels(answer), mask)


def test_it_describes_itself(client):
    card = client.get("/model").json()
    assert (card["name"], card["classes"][:2], card["colours"][0]) == ("fast", ["road", "sidewalk"], [128, 64, 128])
    assert client.get("/models").json()[0] == "fast"
    assert client.get("/health").json() == {"status": "ok", "queue": 0}
    assert set(client.get("/openapi.json").json()["paths"]) == {"/segment", "/model", "/models", "/health"}


@pytest.mark.parametrize(
    ("content", "query", "status", "message"),
    [
        (b"", {}, 422, "The picture is empty, or not a picture"),
        (PICTURE.read_bytes()[:3000], {}, 422, "cannot be read"),
        (None, {"format": "gif"}, 400, "format: Input should be 'mask'"),
        (None, {"fromat": "json"}, 400, "fromat"),
        (None, {"opacity": 2}, 400, "opacity"),
        (None, {"size": "big"}, 400, "such as 1280x720"),
        (None, {"format": "overlay", "only": "raod"}, 400, "Did you mean 'road'"),
        (None, {"model": str(SAMPLE)}, 400, "Unknown model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_get_a_plain_message(client, content, query, status, message):
    answer = post(client, content, **query)
    assert (answer.status_code, message in answer.json()["detail"]) == (status, True), answer.text


def test_a_form_needs_one_file(client):
    for files in ({"note": (None, "x")}, {"a": ("a.jpg", b"1"), "b": ("b.jpg", b"2")}):
        assert client.post("/segment", files=files).status_code == 400
    assert "notes.txt is empty" in client.post("/segment", files={"a": ("notes.txt", b"1")}).json()["detail"]


def test_a_large_upload_is_refused_before_it_is_sent(client, monkeypatch):
    with unfinished_request(client, bodies.MAX_PICTURE_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    monkeypatch.setattr(bodies, "MAX_PICTURE_BYTES", 10**6)
    without_length = post(client, iter([bytes(600_000)] * 2))
    assert (without_length.status_code, "limit of 1 MB" in without_length.text) == (413, True)


def test_a_full_queue_refuses_at_once_and_recovers(client):
    with ExitStack() as connections:
        for _ in range(api.MAX_REQUESTS):
            connections.enter_context(unfinished_request(client, 10))
        until(lambda: client.get("/health").json()["queue"] == api.MAX_REQUESTS)
        refused = post(client)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    until(lambda: client.get("/health").json()["queue"] == 0)
    assert post(client).status_code == 200


def test_a_stalled_client_loses_its_place(client, monkeypatch):
    monkeypatch.setattr(bodies, "_SECONDS_OF_SILENCE", 0.05)
    with unfinished_request(client, 10) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:9"}, 200),  # through a tunnel
        ({"host": "[::1]:9", "origin": "http://[::1]:9", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://127.0.0.1:9"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_other_sites_are_refused(client, headers, status):
    assert client.get("/page/workspace", headers=headers).status_code == status
    assert client.post("/segment", content=PICTURE.read_bytes(), headers=headers).status_code == status


def test_the_page_may_be_linked_to_but_not_framed(client):
    page = client.get("/", headers={"sec-fetch-site": "cross-site"})
    assert page.status_code == 200
    assert {"default-src 'self'", "frame-ancestors 'none'"} <= set(page.headers["content-security-policy"].split("; "))
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_a_token_is_needed_for_all_but_the_health_check(tmp_path):
    with running(None, tmp_path, token="a secret; long") as client:
        assert client.get("/health").status_code == 200
        for path in ("/", "/?token=wrong", "/model", "/page/status", "/static/main.js", "/openapi.json"):
            assert client.get(path, headers={"authorization": "Bearer wrong"}).status_code == 401
        signed = {"authorization": "Bearer a secret; long", "host": "camera-box.example"}
        assert client.get("/model", headers=signed).status_code == 200
        page = client.get("/", params={"token": "a secret; long"}, follow_redirects=True)
        assert (page.status_code, page.url.query) == (200, b"")
        assert client.get("/model").status_code == 200  # by its cookie
        assert client.get("/model", headers={"origin": "https://other.example"}).status_code == 403


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--host 0.0.0.0", 2, "needs a token"),
        ("--port 70000", 2, "from 0 to 65535"),
        ("--steps 1 --minutes 1", 2, "not both"),
        ("--steps 0", 2, "above 0"),
        ("gone", 1, "gone does not exist"),
        ("notes.txt", 1, "not a picture or a video"),
        ("--out notes.txt/out", 1, "notes.txt is a file"),
        ("--model best", 1, "no model 'best'"),
        ("--port {taken}", 1, "already in use"),
    ],
)
def test_the_command_names_its_mistakes(line, status, message, cli, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NIGHTSEG_TOKEN", raising=False)
    (tmp_path / "notes.txt").touch()
    outcome = cli("serve", "--port", 0, *line.format(taken=client.base_url.port).split())
    assert (outcome.status, message in outcome.err) == (status, True), outcome.err


def test_without_its_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(extras._MODULES, "serve", ("not_installed",))
    monkeypatch.delitem(vars(nightseg), "serve", raising=False)  # an earlier test may have imported it
    with pytest.raises(nightseg.NightsegError, match=r'pip install "\.\[serve\]"'):
        nightseg.serve("no such folder")


@pytest.mark.slow
def test_the_command_runs_without_pytorch_and_stops_cleanly(tmp_path):
    script = """if True:
        import sys, nightseg.__main__, nightseg.extras
        nightseg.extras._MODULES["train"] = ("not_installed",)
        try:
            nightseg.__main__.main()
        finally:
            assert "torch" not in sys.modules
    """
    with command("--model", "fast", "--out", tmp_path, line=[sys.executable, "-c", script]) as (process, client):
        assert client.base_url.host == "127.0.0.1"
        assert np.array_equal(pixels(post(client)), nightseg.load("fast", runtime="onnx").segment(PICTURE).mask)
        workspace = client.get("/page/workspace").json()
        assert len(workspace["sources"]) == len(list(PICTURE.parent.iterdir()))
        assert 'pip install ".[train]"' in workspace["relearningObstacle"]
        process.terminate()
        assert process.wait(30) == 0


def test_a_wheel_holds_the_page_and_the_sample():
    packed = {file.distribution_path for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    assert {"nightseg/serving/page/index.html", f"nightseg/serving/sample/{PICTURE.name}"} <= packed
