import asyncio
import http.client
import json
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.endurance import memory_under_load, swap_under_load
from benchmarks.load import vitfit_server
from tests.colours import (
    RGB,
    colour_bundle,
    colour_files,
    colour_graph,
    colour_photo,
    save_bundle,
    write_photos,
)
from tests.tiny import tiny_bundle
from vitfit import InputError, Predictor, release
from vitfit.bundle import GRAPH
from vitfit.server import uploads, versions
from vitfit.server.access import listen
from vitfit.server.app import build_app
from vitfit.server.versions import Follower
from vitfit.workflows.opening import open_pipeline

RED = {"files": ("red.png", colour_photo("red"))}


@pytest.fixture(autouse=True)
def no_token_from_outside(monkeypatch):
    monkeypatch.delenv("VITFIT_TOKEN", raising=False)


@pytest.fixture
def registry(tmp_path):
    release.promote(colour_bundle(tmp_path / "first"), registry=tmp_path / "registry", force="x")
    return tmp_path / "registry"


@pytest.fixture
def follower(registry):
    return Follower(registry, open_pipeline)


@pytest.fixture
def client(follower):
    with client_of(follower) as client:
        yield client


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A real process, for what only a socket can show."""
    model = colour_bundle(tmp_path_factory.mktemp("served") / "model")
    with vitfit_server(model, "--max-upload", "1MB") as server:
        yield server


def client_of(follower, *, token=None, queue=8):
    app = build_app(follower.slot, token=token, queue=queue, max_upload=4_000_000)
    return TestClient(app, base_url="http://localhost")


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_uploads_get_the_predictors_answers_and_the_version(tmp_path, registry, client):
    photos = write_photos(tmp_path / "photos")
    form = [(f"any name {p.stem}", (f"é {p.name}", p.read_bytes())) for p in photos]
    answer = client.post("/predict", files=form).json()
    (live,) = release.list(registry=registry)
    assert (answer["version"], answer["digest"]) == (1, live.digest)
    expected = json.loads(json.dumps([r.as_json() for r in Predictor(live.path).predict(photos)]))
    for each, photo in zip(expected, photos, strict=True):
        each["name"] = f"é {photo.name}"
        del each["path"]
    assert answer["predictions"] == expected and "regions" in expected[0]


@pytest.mark.parametrize("kind", [None, "image/bmp", "application/x-www-form-urlencoded"])
def test_the_body_may_be_the_image(client, kind):
    too_large_to_hold = colour_photo("green", (700, 900), "BMP")
    headers = {"Content-Type": kind} if kind else {}
    reply = client.post("/predict", content=too_large_to_hold, headers=headers)
    assert reply.json()["predictions"][0]["label"] == "green"


def test_a_path_is_never_opened(tmp_path, client):
    path = str(write_photos(tmp_path / "photos")[0])
    for request in ({"json": {"path": path}}, {"files": {"files": (None, path)}}):
        reply = client.post("/predict", **request)
        assert reply.status_code in (415, 422)
        assert "never a path or a URL" in reply.json()["detail"]
    assert client.post("/predict", content=path).status_code == 422


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"hello", "not an image"), (colour_photo("red")[:80], "damaged")],
    ids=["empty", "text", "cut short"],
)
def test_a_bad_image_is_named_with_its_cause(client, content, cause):
    reply = client.post("/predict", files=[*RED.items(), ("files", ("bad.png", content))])
    assert reply.status_code == 422
    assert reply.json()["detail"].startswith("bad.png: ")
    assert cause in reply.json()["detail"]


def test_a_malformed_or_crowded_form_is_refused(client):
    for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
        reply = client.post("/predict", content=b"junk", headers={"Content-Type": kind})
        assert reply.status_code == 400
    crowd = [*RED.items()] * (uploads.MAX_IMAGES + 1)
    assert "Too many files" in client.post("/predict", files=crowd).json()["detail"]


def test_a_form_that_is_cut_short_gets_no_partial_answer(client):
    whole = client.build_request("POST", "/predict", files=[*RED.items()] * 2)
    headers = {"Content-Type": whole.headers["Content-Type"]}
    assert client.post("/predict", content=whole.read()[:-80], headers=headers).status_code == 400


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_upload_is_refused_before_its_end(server, chunked):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    connection.putrequest("POST", "/predict")
    if chunked:
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders((b"10000\r\n" + bytes(0x10000) + b"\r\n") * 17)
    else:
        connection.putheader("Content-Length", 10**10)
        connection.endheaders()
    reply = connection.getresponse()
    assert (reply.status, b"limit of 1 MB" in reply.read()) == (413, True)
    connection.close()


def test_a_client_that_sends_it_all_first_still_reads_the_413(server):
    reply = httpx.post(f"{server.url}/predict", files={"f": bytes(8_000_000)}, trust_env=False)
    assert reply.status_code == 413


def test_a_full_queue_answers_503_and_recovers(follower):
    working, entered, released = follower.slot.version.alone, threading.Event(), threading.Event()

    class Held:
        def __getattr__(self, name):
            return getattr(working, name)

        def run(self, images):
            entered.set()
            released.wait(30)
            return working.run(images)

    follower.slot.version = replace(follower.slot.version, alone=Held(), crowded=Held())
    with client_of(follower, queue=1) as client, ThreadPoolExecutor(1) as background:
        first = background.submit(client.post, "/predict", files=RED)
        entered.wait(30)
        refused, health = client.post("/predict", files=RED), client.get("/health")
        released.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert health.status_code == first.result().status_code == 200
        assert client.post("/predict", files=RED).status_code == 200


def test_a_silent_client_loses_its_place(follower, monkeypatch):
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.01)
    app = build_app(follower.slot, token=None, queue=1, max_upload=1000)

    async def with_a_silent_client(scope, _, send):
        await app(scope, asyncio.Event().wait, send)

    client = TestClient(with_a_silent_client, base_url="http://localhost")
    assert [client.post("/predict").status_code for _ in range(2)] == [408, 408]


def test_metrics_count_stages_statuses_and_labels(client):
    client.post("/predict", files=[(name, colour_photo(name)) for name in RGB])
    client.post("/predict", content=b"junk")
    seen = samples(client)
    for stage, count in {
        "upload": 2,
        "queue": 3,
        "decode": 3,
        "resize": 3,
        "model": 3,
        "total": 1,
    }.items():
        assert seen["vitfit_stage_seconds_count", stage] == count
        assert seen["vitfit_stage_seconds_sum", stage] > 0
    assert seen["vitfit_requests_total", "200"] == seen["vitfit_requests_total", "422"] == 1
    assert seen["vitfit_predictions_total", "blue"] == 1
    assert seen["vitfit_queued_requests",] == seen["vitfit_stale",] == 0


def test_openapi_describes_the_upload_and_the_token(follower):
    document = client_of(follower, token="secret").get("/openapi.json").json()
    operation = document["paths"]["/predict"]["post"]
    assert "multipart/form-data" in operation["requestBody"]["content"]
    assert {"200", "413", "422", "503"} <= operation["responses"].keys()
    assert operation["security"][0].keys() == document["components"]["securitySchemes"].keys()


def test_a_token_guards_everything_about_the_model(follower):
    client = client_of(follower, token="secret")
    for wrong in (b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer s\xe9cret"):
        headers = {"Authorization": wrong}
        assert client.post("/predict", files=RED, headers=headers).status_code == 401
        assert client.get("/metrics", headers=headers).status_code == 401
        assert client.get("/health", headers=headers).json() == {"status": "ok"}
    right = {"Authorization": "Bearer secret", "Host": "models.example"}
    assert client.post("/predict", files=RED, headers=right).status_code == 200
    assert client.get("/health", headers=right).json()["size"] == [32, 48]


@pytest.mark.parametrize(
    ("host", "status"),
    [("127.0.0.1:80", 200), ("[::1]:80", 200), ("localhost.example", 403), ("[", 403)],
)
def test_without_a_token_only_local_names_are_answered(client, host, status):
    assert client.post("/predict", files=RED, headers={"Host": host}).status_code == status


@pytest.mark.parametrize("token", [[], ["--token", ""], ["--token", " "]])
def test_any_address_but_loopback_needs_a_token(cli, registry, monkeypatch, token):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    finished = cli("serve", "--registry", registry, "--host", "0.0.0.0", *token)
    assert (finished.status, "needs a token" in finished.err) == (2, True)


def test_what_cannot_be_served_is_refused_in_one_line(cli, tmp_path, registry):
    with listen("127.0.0.1", 0, None) as taken:
        for arguments, cause in (
            ([], "either a MODEL or --registry"),
            ([tmp_path / "first", "--registry", registry], "either a MODEL or --registry"),
            (["--registry", tmp_path / "unused"], "no live version"),
            (["--registry", registry, "--queue", 0], "--queue"),
            (["--registry", registry, "--port", taken.getsockname()[1]], "cannot listen"),
        ):
            finished = cli("serve", "--port", 0, *arguments)
            assert (finished.status, cause in finished.err, finished.err.count("\n")) == (
                2,
                True,
                1,
            )


def test_a_version_that_gives_other_answers_than_it_did_never_takes_traffic(
    tmp_path, registry, follower, client
):
    manifest, files = colour_files((64, 40))
    files[GRAPH] = colour_graph((64, 40), gain=-4.0)
    release.promote(save_bundle(tmp_path / "bad", manifest, files), registry=registry, force="x")
    follower.catch_up()
    health = client.get("/health").json()
    assert (health["status"], health["version"]) == ("stale", 1)
    assert "does not give the answers" in health["problem"]
    assert samples(client)["vitfit_stale",] == 1
    assert client.post("/predict", files=RED).json()["version"] == 1

    release.rollback(registry=registry)
    follower.catch_up()
    assert client.get("/health").json()["status"] == "ok"


def test_a_damaged_version_is_taken_up_once_it_is_mended(tmp_path, registry, follower, monkeypatch):
    monkeypatch.setattr(versions, "RETRY_SECONDS", 0)
    second = colour_bundle(tmp_path / "second", (64, 40))
    stored = release.promote(second, registry=registry, force="trial").path / GRAPH
    stored.chmod(0o644)
    for content, served in ((b"damaged", 1), ((second / GRAPH).read_bytes(), 2)):
        stored.write_bytes(content)
        follower.catch_up()
        assert follower.slot.version.name == served


def test_serving_goes_on_when_the_registry_vanishes(tmp_path, registry, follower, client):
    registry.rename(tmp_path / "away")
    follower.catch_up()
    assert client.get("/health").json()["status"] == "stale"
    assert client.post("/predict", files=RED).status_code == 200


def test_a_graph_that_cannot_load_is_bad_input(tmp_path):
    manifest, files = colour_files()
    with pytest.raises(InputError, match="ONNX Runtime"):
        open_pipeline(save_bundle(tmp_path / "bad", manifest, files | {GRAPH: b"junk"}))


def test_a_bundle_without_a_graph_is_served_by_torch(tmp_path, registry, follower, client):
    path = tiny_bundle(tmp_path / "tiny")
    release.promote(path, registry=registry, force="trial")
    follower.catch_up()
    (photo,) = write_photos(tmp_path / "photos", ["red"])
    (answer,) = client.post("/predict?heatmap=true", files=RED).json()["predictions"]
    assert answer["confidence"] == pytest.approx(Predictor(path).predict(photo)[0].confidence)
    assert answer["heatmap"].startswith("data:image/jpeg;base64,")


def test_swaps_under_load_fail_no_request_and_mix_no_versions(tmp_path):
    result = swap_under_load(tmp_path, swaps=4)
    assert result["versions that answered"] == 3
    assert result["failed requests"] == result["answers unlike their version's"] == 0


def test_memory_is_flat_under_load(tmp_path):
    result = memory_under_load(tmp_path, requests=600)
    assert result["unexpected statuses"] == 0
    # Keeping each decoded picture would add over 100 MB.
    assert result["MB gained after the first tenth"] < 15


def test_ctrl_c_stops_the_server_cleanly(registry):
    with vitfit_server("--registry", registry) as server:
        assert httpx.get(f"{server.url}/health", trust_env=False).json()["version"] == 1
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0
