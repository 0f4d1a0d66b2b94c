import hypothesis
import pytest

from mosquitto import Mosquitto
from virtual_microphone import SoundSystem

# Every run tries the same examples, and a busy machine fails none of them for being slow.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture
def broker(request):
    """A real mosquitto. An indirect parameter gives its arguments."""
    with Mosquitto(**getattr(request, "param", {})) as broker:
        yield broker


@pytest.fixture
def sound_system(monkeypatch):
    """Virtual microphones mic0 and mic1, unplugged, which are all that child processes can see."""
    with SoundSystem() as system:
        for name, value in system.environment.items():
            monkeypatch.setenv(name, value)
        yield system
