"""torch.cuda.Stream overrides == and inherits !=, so the two disagree about a torch.Stream."""

import torch

own = torch.cuda.Stream()
generic = torch.Stream(own.stream_id, own.device_index, own.device_type)
assert (own == generic) != (own != generic), f"== and != are both {own == generic}"
