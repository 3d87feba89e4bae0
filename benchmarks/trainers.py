"""Time an update of each trainer from one warm start, and `pg` against a plain loop.

    python benchmarks/trainers.py RUN

RUN is a NIC run. The plain loop finishes the captions from one position at a time.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import torch
from common import race
from torch import Tensor

from rlcap import GRPO, MIXER, PPO, SCST, PolicyGradient
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.learner import Learner
from rlcap.training.reinforce import Reinforcer
from rlcap.training.run import Run

# So small that the timed updates leave the captions as they are.
RATE = 1e-7
State = tuple[Tensor, Tensor]


class PlainLoop:
    """`pg` in ordinary PyTorch, with the same weights, saved states and reward."""

    def __init__(self, learner: Learner, trainer: PolicyGradient) -> None:
        self._policy: Policy = learner.policy.eval()
        self._learner, self._trainer, self._env = learner, trainer, learner.env
        self._critic = learner.critic
        self._adam = torch.optim.Adam(
            [*self._policy.parameters(), *self._critic.parameters()], RATE
        )

    def step(self, number: int) -> None:
        trainer, policy = self._trainer, self._policy
        examples = self._learner.batch_examples(number).repeat_interleave(trainer.samples)
        state = policy.start(policy.encode(self._env.data.batch(examples, self._env.device)))
        tokens = torch.full_like(examples, policy.vocabulary.start)
        actions, log_probs, states = self._finish(state, tokens, self._env.max_length)
        values = self._env.reward(examples, actions).total[:, None].repeat(1, len(states) + 1)
        with torch.no_grad():
            for time in range(len(states)):
                rows = (actions[:, time] >= 0).nonzero()[:, 0]
                copies = rows.repeat_interleave(trainer.completions)
                saved = policy.select(states[time - 1] if time else state, copies)
                last = (actions[:, time - 1] if time else tokens)[copies]
                endings = self._finish(saved, last, self._env.max_length - time)[0]
                whole = torch.cat([actions[copies, :time], endings], 1)
                earned = self._env.reward(examples[copies], whole).total
                values[rows, time] = earned.view(len(rows), -1).mean(1)
        hidden = torch.stack([own[0].detach() for own in states], 1)
        errors = values[:, 1:] - self._critic(hidden[None], values[None, :, :-1])[0]
        losses = errors.square() / 2 - errors.detach() * log_probs
        self._adam.zero_grad()
        losses[actions >= 0].mean().backward()
        self._adam.step()

    def _finish(
        self, state: State, tokens: Tensor, most: int
    ) -> tuple[Tensor, Tensor, list[State]]:
        writing, steps, states = torch.ones_like(tokens, dtype=torch.bool), [], []
        while writing.any() and len(steps) < most:
            outputs, state = self._policy.step(None, state, tokens, tokens)
            log_probs = (self._policy.head(outputs) / self._trainer.temperature).log_softmax(1)
            tokens = torch.multinomial(log_probs.exp(), 1)[:, 0]
            steps.append((tokens.where(writing, -1), log_probs.gather(1, tokens[:, None])[:, 0]))
            states.append(state)
            writing = writing & (tokens != self._policy.vocabulary.end)
        actions, chosen = (torch.stack(part, 1) for part in zip(*steps, strict=True))
        return actions, chosen, states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    run, hardware = Run(options.run), Hardware.choose("cpu", "fp32")
    env = CaptionVectorEnv(1, run.open_data(), "cider", "train", run.vocabulary, run.max_length)

    def learner(trainer: Reinforcer) -> Learner:
        trainer = replace(trainer, learning_rate=RATE, steps=1000)
        return Learner(run.load_policy(), env, trainer, hardware, seed=0)

    def two_updates(step: Callable[[int], object], first: int = 500) -> Callable[[int], object]:
        """GRPO and PPO sample in one update and reuse in the next."""
        return lambda turn: [step(first + 2 * turn + part) for part in range(2)]

    rivals = {
        "scst": two_updates(learner(SCST()).step),
        "mixer, boundary at 0": two_updates(learner(MIXER()).step),
        "mixer, boundary low": two_updates(learner(MIXER()).step, first=220),
        "mixer, boundary midway": two_updates(learner(MIXER()).step, first=130),
        "grpo": two_updates(learner(GRPO()).step),
        "ppo": two_updates(learner(PPO()).step),
        "pg": two_updates(learner(PolicyGradient()).step),
        "plain pg": two_updates(PlainLoop(learner(PolicyGradient()), PolicyGradient()).step),
    }
    seconds = race(rivals, options.rounds)
    for name, taken in seconds.items():
        print(f"{name:24}{taken / 2 * 1e3:6.0f} ms {taken / seconds['scst']:5.2f}x SCST")
    print(f"pg is {seconds['plain pg'] / seconds['pg']:.1f}x as fast as the plain loop")


if __name__ == "__main__":
    main()
