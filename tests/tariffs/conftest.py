import pytest

from controller.settings.energy import EnergySettings
from controller.tariffs.loading import load_rates


@pytest.fixture
def series(tmp_path):
    def load(content, kind="price", currency="EUR", **more):
        path = tmp_path / "series.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        energy = {"timezone": "Europe/Brussels", "currency": currency, kind: {"file": path, **more}}
        return load_rates(EnergySettings.model_validate(energy))

    return load
