"""On a problem with 15 captions, each trainer's mean gradient is that of its stated objective."""

import copy
import itertools

import pytest
import torch
from conftest import CPU, dataset_of, pad
from hypothesis import given
from hypothesis import strategies as st

from rlcap import GRPO, MIXER, PPO, SCST, PolicyGradient
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.policies.nic import NIC
from rlcap.training.learner import Learner
from rlcap.training.ppo import estimate
from rlcap.training.update import Update

END, A, B = 0, 3, 4
LENGTH, TEMPERATURE = 3, 0.8
CAPTIONS = [
    [*words, END][:LENGTH]
    for n in range(LENGTH + 1)
    for words in itertools.product((A, B), repeat=n)
]
BATCHES, EXAMPLES = 24, 400


def pay(text):
    """With an offset, so that a baseline has work to do."""
    return 3 + (text == "a b") * 2 + text.startswith("b") - 0.7 * text.endswith("a")


class Problem:
    def __init__(self):
        data = dataset_of([["a b"], ["a b"]])
        self.env = CaptionVectorEnv(
            data=data, reward=lambda captions: list(map(pay, captions)), max_length=LENGTH
        )
        self.policy, self.start = self._policy(0), self._policy(1).requires_grad_(False)
        self.one = data.batch(torch.tensor([0]), CPU)
        words = [[a for a in caption if a != END] for caption in CAPTIONS]
        self.rewards = torch.tensor([pay(self.env.vocabulary.decode(own)) for own in words])

    def _policy(self, seed):
        torch.manual_seed(seed)
        policy = NIC(self.env.vocabulary, self.env.data.features.sizes, 8, 0.0, 0.0)
        policy.head.weight.data *= 0.5
        return policy

    def log_probs(self, policy=None, temperature=TEMPERATURE):
        """[captions, time], for every caption there is."""
        owners = torch.zeros(len(CAPTIONS), dtype=torch.long)
        return (policy or self.policy).score(self.one, owners, pad(CAPTIONS), temperature)

    def gradient(self, objective):
        parts = torch.autograd.grad(objective, list(self.policy.parameters()))
        return torch.cat([part.flatten() for part in parts])

    def expected_reward(self):
        return self.log_probs().sum(1).exp() @ self.rewards

    def estimates(self, trainer, critic=None, progress=0.9):
        """The ascent direction from each of some batches, with samples as the denominator."""
        batch = self.env.data.batch(torch.zeros(EXAMPLES, dtype=torch.long), CPU)
        if critic is None and (critic := trainer.build_critic(8, LENGTH)):
            for weight in critic.parameters():  # A baseline may be wrong, and still add no bias.
                weight.data += 0.1 * torch.randn(weight.shape)
        start, rows = self.start if trainer.needs_start else None, []
        for seed in range(BATCHES):
            generator = torch.Generator().manual_seed(seed)
            update = Update(
                self.policy, self.env, batch, generator, 0, progress, critic=critic, start=start
            )
            rows.append(self.gradient(-trainer.loss(update).total / (EXAMPLES * trainer.samples)))
        return torch.stack(rows)


@pytest.fixture
def problem():
    return Problem()


def standard_errors_off(estimates, exact):
    noise = estimates.var(0).sum().sqrt() / len(estimates) ** 0.5
    assert noise < 0.07 * exact.norm(), "too noisy to tell a right gradient from a wrong one"
    return (estimates.mean(0) - exact).norm() / noise


def make(kind, **settings):
    return kind(**{"samples": 2, "temperature": TEMPERATURE} | settings)


def test_the_listed_captions_are_all_there_are(problem):
    assert problem.log_probs().sum(1).exp().sum().item() == pytest.approx(1)


@pytest.mark.parametrize(
    "trainer",
    [
        make(SCST),
        make(SCST, baseline="greedy"),
        make(MIXER),
        make(PolicyGradient, completions=2),
        make(PolicyGradient, completions=0, samples=30),
        make(PPO, gae_lambda=1.0),
    ],
    ids=["scst", "greedy", "mixer", "pg", "reinforce", "ppo"],
)
def test_the_mean_gradient_is_that_of_the_expected_reward(problem, trainer):
    exact = problem.gradient(problem.expected_reward())
    assert standard_errors_off(problem.estimates(trainer), exact) < 2.5


def test_mixer_teaches_the_prefix_and_reinforces_what_follows_it(problem):
    trainer = make(MIXER, anneal=1.0, delta=1, prefix_weight=0.3)
    assert [trainer.boundary(done, LENGTH) for done in (0, 0.49, 0.5, 0.99, 1)] == [2, 2, 1, 1, 0]
    follows = torch.tensor([caption[0] == A for caption in CAPTIONS])
    reward = problem.log_probs()[follows, 1:].sum(1).exp() @ problem.rewards[follows]
    first_word = problem.log_probs(temperature=1)[follows][0, 0]
    exact = problem.gradient(reward + 0.3 * first_word)
    assert standard_errors_off(problem.estimates(trainer, progress=0.6), exact) < 2.5


def test_grpo_without_its_division_is_the_gradient_shrunk_by_its_own_share(problem):
    estimates = problem.estimates(make(GRPO, samples=4, normalize=False))
    assert standard_errors_off(estimates, 0.75 * problem.gradient(problem.expected_reward())) < 2.5


def test_grpo_is_biased_by_design_towards_winning_its_group(problem):
    log_probs = problem.log_probs().sum(1)
    # In a group of two, the standard score is the sign of the difference over the root of 2.
    wins = (problem.rewards[:, None] - problem.rewards).sign() / 2**0.5
    exact = problem.gradient(log_probs.exp() @ wins @ log_probs.exp().detach())
    estimates = problem.estimates(make(GRPO))
    assert standard_errors_off(estimates, exact) < 2.5
    assert standard_errors_off(estimates, problem.gradient(problem.expected_reward())) > 5


def test_gae_below_1_is_biased_by_design_while_the_value_head_errs(problem):
    estimates = problem.estimates(make(PPO, gae_lambda=0.3))
    assert standard_errors_off(estimates, problem.gradient(problem.expected_reward())) > 5


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(SCST, {}), (MIXER, {}), (PolicyGradient, {"completions": 1}), (PPO, {"gae_lambda": 1.0})],
)
def test_the_kl_entropy_and_cross_entropy_terms_add_their_exact_gradients(problem, kind, settings):
    log_probs, at_start = problem.log_probs().sum(1), problem.log_probs(problem.start).sum(1)
    kl, entropy = log_probs.exp() @ (log_probs - at_start), -log_probs.exp() @ log_probs
    reference = problem.log_probs(temperature=1)[CAPTIONS.index([A, B, END])].sum()
    exact = problem.gradient(problem.expected_reward() - 0.6 * kl + 0.4 * entropy + 0.2 * reference)
    trainer = make(kind, kl=0.6, entropy=0.4, cross_entropy=0.2, **settings)
    estimates = problem.estimates(trainer)
    assert standard_errors_off(estimates, exact) < 2.5
    assert standard_errors_off(estimates, problem.gradient(problem.expected_reward())) > 5


def test_every_baseline_lowers_the_variance(problem):
    def variance(trainer, critic=None):
        return problem.estimates(trainer, critic).var(0).sum()

    def warmed_up(kind, **settings):
        trainer = make(kind, steps=150, critic_warm_up=0.999, critic_rate=0.05, **settings)
        learner = Learner(problem.policy, problem.env, trainer, Hardware.choose("cpu"), 0)
        for number in range(100):
            learner.step(number)
        return variance(make(kind, **settings), learner.critic)

    reinforce = make(PolicyGradient, completions=0)
    none = variance(reinforce, reinforce.build_critic(8, LENGTH))  # A new critic predicts 0.
    weights = copy.deepcopy(problem.policy.state_dict())
    with_baseline = {
        "leave-one-out": variance(make(SCST)),
        "greedy": variance(make(SCST, baseline="greedy")),
        "group mean": 4 * variance(make(GRPO, normalize=False)),  # Its gradient is halved.
        "mixer": warmed_up(MIXER, critic_hint=False, anneal=0),
        "reinforce": warmed_up(PolicyGradient, completions=0),
        "pg": warmed_up(PolicyGradient, critic_hint=False),
        "pg with its hint": warmed_up(PolicyGradient),
        "ppo": warmed_up(PPO, critic_hint=False, gae_lambda=1.0),
    }
    assert {name: v / none for name, v in with_baseline.items() if v > none / 3} == {}
    torch.testing.assert_close(problem.policy.state_dict(), weights, rtol=0, atol=0)


def test_monte_carlo_values_are_the_expected_reward_after_each_beginning(problem):
    trainer = make(PolicyGradient, completions=1500, samples=4)
    update = Update(
        problem.policy, problem.env, problem.one, torch.Generator().manual_seed(0), 0, 1
    )
    rollout = trainer.collect(update)
    values = trainer.values(update, rollout)[0]
    chances = problem.log_probs().sum(1).exp().detach()
    for actions, own in zip(rollout.actions[0].tolist(), values, strict=True):
        taken = [action for action in actions if action >= 0]
        for length in range(len(taken) + 1):
            fitting = chances * torch.tensor([c[:length] == taken[:length] for c in CAPTIONS])
            exact = fitting @ problem.rewards / fitting.sum()
            assert own[length].item() == pytest.approx(exact.item(), abs=0.08)


@pytest.mark.parametrize("kind", [GRPO, PPO])
def test_a_reused_rollout_follows_the_clipped_objective(problem, kind):
    trainer, old = make(kind, samples=12, clip=0.1), problem.log_probs().detach()
    update = Update(
        problem.policy, problem.env, problem.one, torch.Generator().manual_seed(0), 0, 1
    )
    update.critic = trainer.build_critic(8, LENGTH)
    trainer.loss(update)
    problem.policy.head.bias.data += torch.tensor([0.1, 0, 0, 0.2, -0.1])
    total, tokens = trainer.loss(update)

    new, terms = problem.log_probs(), []
    advantages = update.memory["advantages"][0]
    for actions, own in zip(update.memory["actions"][0].tolist(), advantages, strict=True):
        row = CAPTIONS.index([action for action in actions if action >= 0])
        for time in range(len(CAPTIONS[row])):
            ratio = (new[row, time] - old[row, time]).exp()
            terms.append(min(ratio * own[time], ratio.clamp(0.9, 1.1) * own[time]))
    assert 0 < update.curves["train/clipped"] < 1
    assert tokens == len(terms)
    torch.testing.assert_close(problem.gradient(total), problem.gradient(-sum(terms)))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.floats(0, 1))
def test_gae_is_the_discounted_sum_of_temporal_differences(lengths, gae_lambda):
    generator = torch.Generator().manual_seed(sum(lengths))
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    rewards = torch.randn(len(lengths), generator=generator)
    values = torch.randn(mask.shape, generator=generator) * mask
    expected = torch.zeros(mask.shape)
    for row, length in enumerate(lengths):
        paid, own = [0] * (length - 1) + [rewards[row]], [*values[row, :length], 0]
        deltas = [paid[t] + own[t + 1] - own[t] for t in range(length)]
        for t in range(length):
            expected[row, t] = sum(gae_lambda**n * delta for n, delta in enumerate(deltas[t:]))
    torch.testing.assert_close(estimate(rewards, values, mask, gae_lambda), expected)
