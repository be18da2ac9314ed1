"""Record the GEMMs of GPT-2, for `xconform run --shape=gpt2.json`. Needs transformers."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from xconform.devices.torch_recorder import record_gemms

# Only sizes and strides matter, so no weights are downloaded. Eager attention issues its
# products as GEMMs, where the default is one fused operator.
model = GPT2LMHeadModel(GPT2Config(attn_implementation="eager")).eval()
prompt = torch.zeros(1, 77, dtype=torch.long)

with record_gemms("gpt2.json"), torch.inference_mode():
    prefill = model(prompt)
    model(prompt[:, :1], past_key_values=prefill.past_key_values)
