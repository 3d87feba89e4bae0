"""Captions for some examples, by search or by sampling."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rlcap.data.features import Batch, Features
from rlcap.decoding.beam import beam_search
from rlcap.decoding.sampling import draw, narrow
from rlcap.errors import RlcapError, require_range
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree


@dataclass(frozen=True, kw_only=True)
class Decoder:
    """It searches, unless one of `samples`, `temperature`, `top_k` and `top_p` is given."""

    beam: int | None = None
    """By default `n_best`, and so greedy."""
    n_best: int = 1
    length_penalty: float = 0.0
    samples: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        counts = {"the beam": self.beam, "--n-best": self.n_best}
        for name, value in (counts | {"--samples": self.samples, "--top-k": self.top_k}).items():
            require_range(name, 1 if value is None else value, 1, whole=True)
        require_range("--length-penalty", self.length_penalty, 0, below=10)
        require_range("--seed", self.seed, 0, below=2**63, whole=True)
        require_range("--temperature", 1 if self.temperature is None else self.temperature, 0.01)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise RlcapError(f"--top-p must be above 0 and at most 1, not {self.top_p}")
        if self.is_sampling and (self._width > 1 or self.length_penalty):
            raise RlcapError(
                "--beam, --n-best and --length-penalty search, while --samples, --temperature, "
                "--top-k and --top-p sample; choose one kind"
            )
        if self.n_best > self._width:
            raise RlcapError(
                f"--n-best {self.n_best} needs a beam at least as wide, not {self.beam}"
            )
        if self.length_penalty and self._width == 1:
            raise RlcapError("--length-penalty chooses among a beam's captions; give --beam too")

    @property
    def is_sampling(self) -> bool:
        return any(v is not None for v in (self.samples, self.temperature, self.top_k, self.top_p))

    @property
    def count(self) -> int:
        """Captions an example."""
        return self.samples or self.n_best

    @torch.no_grad()
    def __call__(
        self,
        policy: Policy,
        features: Features,
        examples: Tensor,
        max_length: int,
        hardware: Hardware,
    ) -> tuple[Tensor, Tensor]:
        """Actions [examples, count, max_length], padded with -1, and their log-probabilities."""
        policy.eval()
        generator, parts = torch.Generator().manual_seed(self.seed), []
        for part in examples.split(max(policy.rows_at_once // max(self._width, self.count), 1)):
            batch = Batch(features, part, hardware.device)
            with hardware.autocast():
                if self.is_sampling:
                    noise = torch.rand(len(part) * self.count, max_length, 2, generator=generator)
                    parts.append(self._sample(policy, batch, noise.to(batch.device)))
                else:
                    settings = self._width, self.length_penalty, self.n_best
                    parts.append(beam_search(policy, batch, max_length, *settings))
        actions, log_probs = map(torch.cat, zip(*parts, strict=True))
        return actions, log_probs

    @property
    def _width(self) -> int:
        return self.beam or self.n_best

    def _sample(self, policy: Policy, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        rows, max_length = noise.shape[:2]
        tree = PrefixTree(policy, batch, torch.arange(rows, device=batch.device) // self.count)
        actions = torch.full((rows, max_length), -1, device=batch.device)
        log_probs = noise.new_zeros(rows)
        for time in range(max_length):
            probabilities = tree.probabilities()
            narrowed = narrow(probabilities, self.temperature, self.top_k, self.top_p)
            actions[tree.live, time] = chosen = draw(narrowed, tree.nodes, noise[tree.live, time])
            log_probs[tree.live] += probabilities[tree.nodes, chosen].log().float()
            continuing = (actions[:, time] >= 0) & (actions[:, time] != policy.vocabulary.end)
            if time == max_length - 1 or not continuing.any():
                break
            tree.advance(actions[:, time], continuing)
        return actions.view(len(batch), self.count, -1), log_probs.view(len(batch), -1)


def decode(
    policy: Policy,
    features: Features,
    examples: Tensor,
    max_length: int,
    hardware: Hardware,
    beam: int = 1,
) -> Tensor:
    """The likeliest caption of each example, [examples, max_length]."""
    return Decoder(beam=beam)(policy, features, examples, max_length, hardware)[0][:, 0]
