"""torch.Stream keeps what its guard must restore on itself, and raises if entered twice."""

import torch

stream = torch.Stream("cuda")
with stream, stream:
    pass
