"""A tiny GPT-2 learns to count, under the Trainer. The lines marked `# Skyfare` carry it through a reclaim."""

import hashlib
import os
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

from skyfare.hooks.huggingface import Checkpointer  # Skyfare

STEPS = int(os.environ.get("STEPS", 320))
PAUSE = float(os.environ.get("PAUSE", 0.1))  # seconds a step, standing in for a larger model


class PrintSteps(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        print(f"step {state.global_step}", flush=True)
        time.sleep(PAUSE)


set_seed(0)
rows = (torch.randint(64, (512, 1)) + torch.randint(1, 4, (512, 1)) * torch.arange(16)) % 64
data = [{"input_ids": row, "labels": row} for row in rows]
model = GPT2LMHeadModel(
    GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
)
args = TrainingArguments(
    "trainer-output",
    max_steps=STEPS,
    learning_rate=0.003,
    per_device_train_batch_size=16,
    logging_steps=50,
    disable_tqdm=True,
    report_to="none",
)

checkpointer = Checkpointer()  # Skyfare
trainer = Trainer(model, args, train_dataset=data, callbacks=[PrintSteps(), checkpointer])  # Skyfare
trainer.train(resume_from_checkpoint=checkpointer.latest)  # Skyfare

weights = b"".join(tensor.cpu().numpy().tobytes() for tensor in model.state_dict().values())
print("weights", hashlib.sha256(weights).hexdigest())
