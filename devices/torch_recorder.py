"""The public path of `record_gemms`."""

from xconform.devices.pytorch.recorder import record_gemms as record_gemms
