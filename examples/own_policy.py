"""A policy of your own: a GRU that attends over regions by dot product.

    rlcap check examples/own_policy.py:GRUCaptioner
    rlcap train policy=examples/own_policy.py:GRUCaptioner policy.width=96 out=RUN
    rlcap evaluate RUN --policy examples/own_policy.py:GRUCaptioner --beam 3

It gets every trainer, reward and decoder from three methods: `encode`, `start` and `step`.
"""

import torch
from torch import nn

import rlcap


class GRUCaptioner(rlcap.Policy):
    needs_regions = True

    # Every argument after the first two is a setting: policy.width=96.
    def __init__(self, vocabulary, feature_sizes, width=128, dropout=0.1):
        super().__init__(vocabulary, feature_sizes)
        self.image = nn.Sequential(nn.Linear(feature_sizes["pooled"], width), nn.LayerNorm(width))
        self.regions = nn.Sequential(
            nn.Linear(feature_sizes["regions"], width), nn.LayerNorm(width)
        )
        self.words = nn.Embedding(len(vocabulary), width)
        self.query = nn.Linear(width, width)
        self.gru = nn.GRUCell(2 * width, width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout))
        self.head = rlcap.WordHead(width, vocabulary)

    def encode(self, batch):
        """The work that is done once an image, and shared by all its captions."""
        regions, real = batch.regions
        return {"image": self.image(batch.pooled), "regions": self.regions(regions), "real": real}

    def start(self, context):
        """Any nesting of tensors with one row an image. rlcap repeats and drops the rows."""
        return {"hidden": context["image"].tanh()}

    def step(self, context, state, tokens, owners):
        """Read one token a row. `owners` says which image each row belongs to."""
        regions, real = context["regions"][owners], context["real"][owners]
        query = self.query(state["hidden"])
        scores = torch.einsum("rnw,rw->rn", regions, query) / query.shape[1] ** 0.5
        weights = scores.masked_fill(~real, -torch.inf).softmax(1)
        seen = torch.einsum("rn,rnw->rw", weights, regions)
        hidden = self.gru(torch.cat([self.words(tokens), seen], 1), state["hidden"])
        return self.output(hidden), {"hidden": hidden, "weights": weights}

    def attention(self, state):
        """Optional: what `rlcap caption --draw` shows."""
        return state["weights"]

    def word_vectors(self):
        """Optional: what `rlcap words` compares."""
        return self.words.weight
