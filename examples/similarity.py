"""A neural reward: how close a caption's meaning is to that of its references.

    rlcap train +reward.meaning.fn=examples/similarity.py:SentenceSimilarity

rlcap builds a class once, and gives it the training device and the settings.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, AutoTokenizer


class SentenceSimilarity:
    """The mean cosine between the sentence embeddings of a caption and of each reference."""

    def __init__(
        self, device: torch.device, model: str = "sentence-transformers/all-MiniLM-L6-v2"
    ) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModel.from_pretrained(model).to(device).eval()
        self.targets: dict[int, Tensor] = {}

    def __call__(
        self, captions: list[str], references: list[list[str]], examples: list[int]
    ) -> Tensor:
        for example, texts in zip(examples, references, strict=True):
            if example not in self.targets:  # References never change, so embed them once.
                self.targets[example] = self.embed(texts).mean(0)
        targets = torch.stack([self.targets[example] for example in examples])
        return (self.embed(captions) * targets).sum(1)

    def embed(self, texts: list[str]) -> Tensor:
        inputs = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        inputs = inputs.to(self.model.device)
        states = self.model(**inputs).last_hidden_state
        return F.normalize((states * inputs["attention_mask"][..., None]).sum(1), dim=1)
