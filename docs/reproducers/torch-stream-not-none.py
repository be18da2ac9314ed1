"""torch.Stream answers False to every comparison with None, != included."""

import torch

stream = torch.Stream("cpu")
assert stream != None, "stream != None is False"  # noqa: E711
