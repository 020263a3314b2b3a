import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.making import REAL_DATA
from tests.running import voicetrend

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # As the command sets it.


@pytest.fixture(scope="session")
def real_data():
    """Other people's recordings, which are not part of this repository."""
    if not (REAL_DATA / "acted").is_dir():
        pytest.skip("VOICETREND_TEST_DATA does not name a folder of real recordings")
    return REAL_DATA


@pytest.fixture(scope="session")
def program():
    def find(*names):
        found = next(filter(None, map(shutil.which, names)), None)
        if found is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
        return found

    return find


@pytest.fixture(scope="session")
def cache_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    """16 simulated people with two sessions each."""
    from voicetrend_models.simulation.corpus import write_corpus

    return write_corpus(tmp_path_factory.mktemp("corpus"), people=16, sessions=2)


@pytest.fixture(scope="session")
def bundle(manifest, cache_folder, tmp_path_factory):
    """A simulated model that works."""
    out = tmp_path_factory.mktemp("bundle")
    voicetrend("train", manifest, "--recipe", "measures-linear", "--out", out, "--cache", cache_folder)
    return out


@pytest.fixture(scope="session")
def tiny_whisper(tmp_path_factory):
    """An encoder with random weights, so that no test of the plumbing needs a download."""
    from transformers import WhisperConfig, WhisperModel

    sizes = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    config = WhisperConfig(d_model=32, encoder_ffn_dim=64, decoder_ffn_dim=64, **sizes)
    WhisperModel(config).save_pretrained(folder := tmp_path_factory.mktemp("whisper"))
    return str(folder)
