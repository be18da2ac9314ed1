"""torch._int_mm on CPUs with VNNI writes nothing when a stride is shorter than a row."""

import torch

a, b = torch.ones(1, 256, dtype=torch.int8), torch.ones(256, 256, dtype=torch.int8)
wrong = []
for view in (a.as_strided((1, 256), (0, 1)), a.expand(4, 256), a.as_strided((1, 256), (7, 1))):
    out = torch.full((len(view), 256), -1, dtype=torch.int32)
    if not torch._int_mm(view, b, out=out).eq(256).all():
        wrong.append((view.shape, view.stride()))
assert not wrong, wrong
