"""A GRPO update of a pretrained model, beside TRL's GRPO trainer.

    pip install trl
    python benchmarks/pretrained.py PHOTOGRAPHS

Both sides have the same model, prompt, LoRA layers, batch, length limit and reward, in float32,
and take one update a rollout. Every update meets new photographs, so rlcap's cache never helps.
Each side runs in a process of its own, for its peak memory, with and without checkpointing.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch

import rlcap
from rlcap.allocator import keep_freed_memory
from rlcap.data.dataset import Dataset
from rlcap.data.example import Example
from rlcap.data.features import Features
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.policies.hub.prompts import DEFAULT_PROMPT
from rlcap.policies.pretrained import Pretrained
from rlcap.training.job import with_defaults
from rlcap.training.learner import Learner
from rlcap.vision.images import find_images, open_image

RANK, ALPHA, RATE, TEMPERATURE = 16, 32, 1e-4, 0.7

# When each update began and the last one ended, and the tokens a caption of each.
Timeline = tuple[list[float], list[float]]


def letters(captions: list[str]) -> list[float]:
    return [len(caption) / 100 for caption in captions]


def ours(files: list[Path], options: argparse.Namespace) -> Timeline:
    keep_freed_memory()  # As `rlcap train` does.
    settings = {"model": options.model, "checkpointing": options.checkpointing}
    settings |= {"lora_rank": RANK, "lora_alpha": ALPHA, "cache_megabytes": 0}
    settings = with_defaults(Pretrained, settings, "policy")
    policy = Pretrained(Pretrained.own_vocabulary(settings), {}, **settings)
    examples = [Example(file.name, file.name, [], "train") for file in files]
    features = Features(np.empty((len(files), 0)), photograph=lambda n: open_image(files[n]))
    data = Dataset("photographs", examples, features, None)
    env = CaptionVectorEnv(1, data, letters, "train", policy.vocabulary, options.length)
    trainer = rlcap.GRPO(
        steps=options.updates,
        batch_size=options.images,
        samples=options.samples,
        reuse=1,
        learning_rate=RATE,
        temperature=TEMPERATURE,
    )
    learner = Learner(policy, env, trainer, Hardware.choose("cpu", "fp32"), seed=0)
    moments, lengths = [time.perf_counter()], []
    for number in range(options.updates):
        lengths.append(float(learner.step(number).tokens) / options.images / options.samples)
        moments.append(time.perf_counter())
    return moments, lengths


def theirs(files: list[Path], options: argparse.Namespace) -> Timeline:
    import datasets
    import peft
    import transformers
    import trl

    processor = transformers.AutoProcessor.from_pretrained(options.model, padding_side="left")
    processor.image_processor.do_image_splitting = False
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        options.model, dtype=torch.float32
    )
    inside = {m for m in model.get_decoder().modules() if isinstance(m, torch.nn.Linear)}
    layers = [name for name, module in model.named_modules() if module in inside]
    prompt = [{"role": "user", "content": DEFAULT_PROMPT}]
    rows = [{"prompt": prompt, "image": open_image(file)} for file in files]
    moments = []

    class Clock(transformers.TrainerCallback):
        def on_train_begin(self, *_: object, **__: object) -> None:
            moments.append(time.perf_counter())

        on_step_end = on_train_begin

    def reward(completions: list[list[dict[str, str]]], **_: object) -> list[float]:
        return letters([completion[0]["content"] for completion in completions])

    with tempfile.TemporaryDirectory() as scratch:
        config = trl.GRPOConfig(
            scratch,
            max_steps=options.updates,
            per_device_train_batch_size=options.images * options.samples,
            num_generations=options.samples,
            max_completion_length=options.length,
            temperature=TEMPERATURE,
            learning_rate=RATE,
            gradient_checkpointing=options.checkpointing,
            bf16=False,
            use_cpu=True,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        trainer = trl.GRPOTrainer(
            model,
            reward,
            config,
            datasets.Dataset.from_list(rows),
            processing_class=processor,
            callbacks=[Clock()],
            peft_config=peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules=layers),
        )
        trainer.train()
    key = "completions/mean_length"
    return moments, [entry[key] for entry in trainer.state.log_history if key in entry]


SIDES = {"rlcap": ours, "TRL": theirs}


def measure(options: argparse.Namespace) -> dict[str, float]:
    torch.set_num_threads(options.threads)
    files = find_images(options.photographs)[: options.updates * options.images]
    moments, lengths = SIDES[options.side](files, options)
    return {
        "seconds": statistics.median(end - start for start, end in pairwise(moments)),
        "tokens a caption": statistics.mean(lengths),
        "GiB at the peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("photographs", type=Path, help="a folder")
    add("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    add("--images", type=int, default=2)
    add("--samples", type=int, default=5)
    add("--length", type=int, default=25)
    add("--updates", type=int, default=3)
    add("--threads", type=int, default=1)
    add("--side", choices=list(SIDES), help="run only this one, in this process")
    add("--checkpointing", action="store_true", help="with --side")
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options)))
        return
    for flags, side in product(([], ["--checkpointing"]), SIDES):
        command = [sys.executable, *sys.argv, "--side", side, *flags]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        figures = json.loads(output.splitlines()[-1]).items()
        label = f"{side}, checkpointing" if flags else side
        print(f"{label:22}", ", ".join(f"{v:.2f} {name}" for name, v in figures), flush=True)


if __name__ == "__main__":
    main()
