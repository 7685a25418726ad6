"""FastAPI reports every request to whichever OpenTelemetry providers its process has."""

from unittest.mock import MagicMock

from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.colours import colour_bundle, colour_photo
from vitfit.server.app import build_app
from vitfit.server.versions import Slot, prepare
from vitfit.workflows.opening import open_pipeline


def test_the_server_reports_nothing(tmp_path, monkeypatch):
    provider = MagicMock()
    monkeypatch.setattr("opentelemetry.metrics.get_meter_provider", lambda: provider)
    slot = Slot(prepare("model", open_pipeline(colour_bundle(tmp_path / "model")), None))
    app = build_app(slot, token=None, queue=1, max_upload=10**6)
    with TestClient(app, base_url="http://localhost") as client:
        assert client.post("/predict", content=colour_photo("red")).status_code == 200
        assert client.get("/health").status_code == 200
    assert not provider.mock_calls
    TestClient(FastAPI()).get("/")
    assert provider.mock_calls
