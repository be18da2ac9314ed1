from contextlib import closing

import pytest

from tests.vulkan.drivers import lavapipe
from xconform.devices.vulkan.device import VulkanDevice


@pytest.fixture
def device(request, monkeypatch):
    """conda-forge's lavapipe, unless the test names another."""
    for name, value in lavapipe(getattr(request, "param", "conda-forge")).items():
        monkeypatch.setenv(name, value)
    with closing(VulkanDevice()) as opened:
        yield opened
