"""LoRA on a language model in transformers with PEFT, in float32. The argument is its folder."""

import itertools
import json

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.contenders import workload


def train(folder, *_):
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, use_cache=False)
    adapters = LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"])
    model = get_peft_model(base, adapters).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(trained, workload.LEARNING_RATE / 10, fused=True)
    texts = [json.loads(line)["text"] for line in workload.texts().splitlines()]
    tokenize = AutoTokenizer.from_pretrained(folder)
    rows = tokenize(texts, truncation=True, max_length=workload.TOKENS + 1, return_tensors="pt")
    for tokens in itertools.cycle(rows["input_ids"].split(workload.TEXTS_IN_A_BATCH)):
        optimizer.zero_grad()
        inputs, labels = tokens[:, :-1], tokens[:, 1:].contiguous()
        loss = model(input_ids=inputs, labels=labels, shift_labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, workload.MAX_NORM)
        optimizer.step()
        yield loss.item()


if __name__ == "__main__":
    workload.run(train)
