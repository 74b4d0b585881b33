"""Fine-tunes distilgpt2 with LoRA. Each step holds the whole model, and soon writes only what has changed.

python lora.py FOLDER
"""

import sys
from pathlib import Path

import peft
import torch
import transformers
import treepack

STEPS, NAME = 12, "distilbert/distilgpt2"
torch.manual_seed(0)
folder, tokenizer = Path(sys.argv[1]), transformers.AutoTokenizer.from_pretrained(NAME)
tokens = tokenizer(
    "A checkpoint is worth only as much as the run that resumes from it. " * 8, return_tensors="pt"
).input_ids
adapters = peft.LoraConfig(r=8, lora_dropout=0.1, target_modules=["c_attn"], fan_in_fan_out=True)
model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(NAME), adapters).train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-3)

with treepack.torch.Checkpointer(folder, {"model": model, "optimizer": optimizer}, keep_last=2) as run:
    for step in range(run.resume(), STEPS):
        batch = tokens[:, torch.randint(64, ()) :][:, :32]
        loss = model(batch, labels=batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        run.save(step, metrics={"loss": loss})

        # The rest only measures the step.
        run.wait()
        manifest = treepack.load(folder / f"step-{step:08}" / "manifest.json")
        files = [manifest["tree"] | {"written_at": step}, *manifest["arrays"]]
        written = sum(file["bytes"] for file in files if file["written_at"] == step)
        print(
            f"step {step}: loss {loss:.4f}, wrote {written} of {sum(file['bytes'] for file in files)} bytes",
            flush=True,
        )
