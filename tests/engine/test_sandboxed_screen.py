"""The sandbox must not vouch for a problem that has cost it the device."""

import pytest

from tests.doubles import NumpyDevice, NumpyKernel
from xconform.conformance.engine.examining import _survive
from xconform.conformance.engine.space.line import Line
from xconform.conformance.engine.verdicts import DeviceLost


class Fragile(NumpyDevice):
    is_lost = False

    def upload(self, buffer, data, start=0):
        if self.is_lost:
            raise RuntimeError("misaligned address")
        super().upload(buffer, data, start)


@pytest.mark.parametrize("loses_it", [True, False])
def test_an_error_that_the_screen_caught_is_a_death_only_if_the_device_is_gone(loses_it):
    device = Fragile()

    class Raising(NumpyKernel):
        def launch(self, call, stream=None):
            device.is_lost = loses_it
            raise RuntimeError("misaligned address")

    arguments = device, Raising(), [Line.parse("f32 40x40x8 rows=picked")], False, (), True
    if loses_it:
        with pytest.raises(DeviceLost):
            _survive(*arguments)
    else:
        assert _survive(*arguments) is None
