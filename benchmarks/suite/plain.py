"""Training and decoding in ordinary PyTorch, on rlcap's own policies and rewards.

An image is encoded once. After that nothing is shared: every caption is stepped until the last
has ended, words come from `torch.multinomial`, and autograd and Adam run as they come.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcap.data.features import Batch
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.ppo import estimate
from rlcap.training.reinforce import WithCritic
from rlcap.training.trainer import Trainer
from suite.inputs import MAX_LENGTH, SAMPLES


class Place(NamedTuple):
    """Where some captions stand, one row each."""

    context: Any
    state: Any
    tokens: Tensor
    owners: Tensor

    @classmethod
    def first(cls, policy: Policy, batch: Batch, each: int) -> "Place":
        context = policy.encode(batch)
        owners = torch.arange(len(batch), device=batch.device).repeat_interleave(each)
        tokens = torch.full_like(owners, policy.vocabulary.start)
        return cls(context, policy.select(policy.start(context), owners), tokens, owners)

    def take(self, policy: Policy, rows: Tensor) -> "Place":
        state = policy.select(self.state, rows)
        return Place(self.context, state, self.tokens[rows], self.owners[rows])


class Written(NamedTuple):
    actions: Tensor
    """[captions, time], and -1 after a caption's end."""
    log_probs: Tensor
    outputs: list[Tensor]
    places: list[Place]
    """Before each action."""


def write(
    policy: Policy,
    place: Place,
    most: int = MAX_LENGTH,
    given: Tensor | None = None,
    greedy: bool = False,
) -> Written:
    """Follow `given` actions, or take the best ones, or sample."""
    writing, steps = place.tokens >= 0, []
    while writing.any() and len(steps) < most:
        outputs, state = policy.step(*place)
        log_probs = policy.head(outputs).float().log_softmax(1)
        if given is not None:
            tokens = given[:, len(steps)].clamp(min=0)
        else:
            tokens = log_probs.argmax(1) if greedy else log_probs.exp().multinomial(1)[:, 0]
        chosen = log_probs.gather(1, tokens[:, None])[:, 0]
        chosen = chosen.where(writing & chosen.isfinite(), 0)  # The unknown word is not taught.
        steps.append((tokens.where(writing, -1), chosen, outputs.detach(), place))
        place = place._replace(state=state, tokens=tokens)
        writing = writing & (tokens != policy.vocabulary.end)
    actions, chosen, outputs, places = map(list, zip(*steps, strict=True))
    return Written(torch.stack(actions, 1), torch.stack(chosen, 1), outputs, places)


@torch.no_grad()
def search(policy: Policy, batch: Batch, beam: int) -> Tensor:
    """Beam search in which a finished caption keeps its place, until all have finished."""
    place, end = Place.first(policy, batch, beam), policy.vocabulary.end
    if beam == 1:
        return write(policy, place, greedy=True).actions
    scores = torch.full((len(batch), beam), -torch.inf, device=batch.device)
    scores[:, 0] = 0
    written, firsts = place.tokens[:, None][:, :0], place.owners.view(-1, beam) * beam
    while written.shape[1] < MAX_LENGTH and not (ended := place.tokens == end).all():
        outputs, state = policy.step(*place)
        log_probs = policy.head(outputs).float().log_softmax(1)
        log_probs[ended], log_probs[ended, end] = -torch.inf, 0
        scores, best = (scores.view(-1, 1) + log_probs).view(len(batch), -1).topk(beam)
        parents = (firsts + best // log_probs.shape[1]).flatten()
        tokens = (best % log_probs.shape[1]).flatten()
        place = place._replace(state=state).take(policy, parents)._replace(tokens=tokens)
        written = torch.cat([written[parents], tokens[:, None]], 1)
    return written[::beam]


class PlainLearner:
    """A method named for a trainer yields the loss of each of its updates on one batch."""

    def __init__(
        self, policy: Policy, env: CaptionVectorEnv, trainer: Trainer, hardware: Hardware
    ) -> None:
        self._policy, self._env, self._trainer, self._hardware = policy, env, trainer, hardware
        self._weights = [weight for weight in policy.parameters() if weight.requires_grad]
        if isinstance(trainer, WithCritic):
            self._critic = trainer.build_critic(len(policy.head.weight), MAX_LENGTH)
            self._weights += self._critic.to(hardware.device).parameters()
        self._adam = torch.optim.Adam(self._weights, trainer.learning_rate)

    def learn(self, algorithm: str, examples: Tensor) -> Tensor:
        """Take the updates, and give the mean length of the samples."""
        self._batch = self._env.data.batch(examples, self._hardware.device)
        self._examples = examples.repeat_interleave(SAMPLES)
        losses = getattr(self, algorithm)()
        for _ in range(self._trainer.updates_per_batch):
            self._adam.zero_grad()
            with self._hardware.autocast():
                loss = next(losses)
            (loss / (self._actions >= 0).sum()).backward()
            nn.utils.clip_grad_norm_(self._weights, 1.0)
            self._adam.step()
        return words_in(self._actions, self._policy.vocabulary.end)

    def xe(self) -> Iterator[Tensor]:
        examples, vocabulary = self._env.data.examples, self._policy.vocabulary
        texts = (text for n in self._batch.indices for text in examples[n].captions[:SAMPLES])
        self._policy.train()
        given = padded([[*vocabulary.encode(text), vocabulary.end] for text in texts])
        yield -self._write(given.to(self._batch.device)).log_probs.sum()

    def scst(self) -> Iterator[Tensor]:
        sampled = self._write()
        rewards = self._rewards(sampled.actions).view(-1, SAMPLES)
        if self._trainer.baseline == "greedy":
            greedy = search(self._policy, self._batch, beam=1)
            baselines = self._env.reward(self._batch.indices, greedy).total[:, None]
        else:
            baselines = (rewards.sum(1, keepdim=True) - rewards) / (SAMPLES - 1)
        yield -((rewards - baselines).view(-1, 1) * sampled.log_probs).sum()

    def mixer(self) -> Iterator[Tensor]:
        """With the boundary at 0, where it stays for most of a run."""
        sampled = self._write()
        yield self._with_critic(sampled, self._rewards(sampled.actions)[:, None])

    def pg(self) -> Iterator[Tensor]:
        """Finishes the captions from one position at a time, from their saved states."""
        sampled, completions = self._write(), self._trainer.completions
        values = self._rewards(sampled.actions)[:, None].repeat(1, len(sampled.places) + 1)
        with torch.no_grad():
            for time, place in enumerate(sampled.places):
                rows = (sampled.actions[:, time] >= 0).nonzero()[:, 0]
                copies = rows.repeat_interleave(completions)
                endings = write(self._policy, place.take(self._policy, copies), MAX_LENGTH - time)
                whole = torch.cat([sampled.actions[copies, :time], endings.actions], 1)
                earned = self._env.reward(self._examples[copies.cpu()], whole).total
                values[rows, time] = earned.view(-1, completions).mean(1)
        yield self._with_critic(sampled, values[:, 1:], hint=values[None, :, :-1])

    def grpo(self) -> Iterator[Tensor]:
        sampled = self._write()
        rewards = self._rewards(sampled.actions).view(-1, SAMPLES)
        advantages = (rewards - rewards.mean(1, True)) / (rewards.std(1, keepdim=True) + 1e-4)
        yield from self._clipped(sampled, advantages.view(-1, 1))

    def ppo(self) -> Iterator[Tensor]:
        sampled = self._write()
        values, mask = self._values(sampled), sampled.actions >= 0
        rewards = self._rewards(sampled.actions)
        advantages = estimate(rewards, values.detach(), mask, self._trainer.gae_lambda)
        losses = self._clipped(sampled, advantages)
        yield next(losses) + (advantages + values.detach() - values)[mask].square().sum() / 2
        yield from losses

    def _clipped(self, sampled: Written, advantages: Tensor) -> Iterator[Tensor]:
        log_probs, clip = sampled.log_probs, self._trainer.clip
        while True:
            ratios = (log_probs - sampled.log_probs.detach()).exp()
            bounded = ratios.clamp(1 - clip, 1 + clip)
            gains = torch.minimum(ratios * advantages, bounded * advantages)
            yield -gains[sampled.actions >= 0].sum()
            log_probs = self._write(sampled.actions).log_probs

    def _with_critic(self, sampled: Written, returns: Tensor, hint: Tensor | None = None) -> Tensor:
        errors = returns - self._values(sampled, hint)
        losses = errors.square() / 2 - errors.detach() * sampled.log_probs
        return losses[sampled.actions >= 0].sum()

    def _values(self, sampled: Written, hint: Tensor | None = None) -> Tensor:
        return self._critic(torch.stack(sampled.outputs, 1)[None], hint)[0]

    def _rewards(self, actions: Tensor) -> Tensor:
        return self._env.reward(self._examples, actions).total

    def _write(self, given: Tensor | None = None) -> Written:
        written = write(self._policy, Place.first(self._policy, self._batch, SAMPLES), given=given)
        self._actions = written.actions
        return written


class GeneratingLearner(PlainLearner):
    """For a pretrained model: transformers' `generate`, then one forward pass over the samples."""

    def _write(self, given: Tensor | None = None) -> Written:
        language, end = self._policy.language, self._policy.vocabulary.end
        each = [self._policy.prompter.inputs(one, language) for one in self._batch.photographs]
        inputs = {
            name: torch.cat([one[name] for one in each]).repeat_interleave(SAMPLES, 0)
            for name in each[0]
        }
        whole = language.model.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            max_new_tokens=MAX_LENGTH,
            eos_token_id=end,
            suppress_tokens=list(self._policy.vocabulary.banned),
        )
        tokens = whole[:, inputs["input_ids"].shape[1] :]
        is_over = F.pad(tokens == end, (1, -1)).cumsum(1) > 0
        logits = language.model(**inputs | {"input_ids": whole[:, :-1]}).logits
        log_probs = logits[:, -tokens.shape[1] :].float().log_softmax(2)
        chosen = log_probs.gather(2, tokens[:, :, None])[:, :, 0]
        self._actions = tokens.masked_fill(is_over, -1)
        return Written(self._actions, chosen.masked_fill(is_over, 0), [], [])


def padded(rows: list[list[int]]) -> Tensor:
    return torch.tensor([(row + [-1] * MAX_LENGTH)[:MAX_LENGTH] for row in rows])


def words_in(actions: Tensor, end: int = 0) -> Tensor:
    """The mean length of some captions."""
    return ((actions >= 0) & (actions != end)).sum(1).float().mean()
