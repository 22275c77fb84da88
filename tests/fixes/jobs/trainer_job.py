"""An ordinary Trainer script, which knows nothing of patches: it trains, saves and resumes.

It reads the model in FOLDER/base, and writes FOLDER/whole and FOLDER/resumed.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments


def train(folder, name, checkpoint=None):
    arguments = TrainingArguments(
        str(folder / name),
        max_steps=4,
        save_steps=2,
        logging_steps=1,
        learning_rate=0.01,
        optim="adamw_torch",
        per_device_train_batch_size=2,
        report_to=[],
        disable_tqdm=True,
    )
    model = AutoModelForCausalLM.from_pretrained(folder / "base", dtype=torch.bfloat16)
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(192).remainder(61).split(12)]
    trainer = Trainer(model=model, args=arguments, train_dataset=rows)
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()
    trainer.save_state()
    trainer.accelerator.wait_for_everyone()
    return trainer


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    train(folder, "whole")
    train(folder, "resumed", str(folder / "whole/checkpoint-2")).accelerator.end_training()
