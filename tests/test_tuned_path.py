"""The shared speed tricks give what a plain PyTorch loop gives."""

import dataclasses
from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import CPU, dataset_of, noise_for, pad
from hypothesis import given
from hypothesis import strategies as st

from rlcap.data.features import Features
from rlcap.decoding.rollout import roll_out
from rlcap.decoding.sampling import draw
from rlcap.envs import CaptionVectorEnv
from rlcap.modeling import head, layers
from rlcap.modeling.layers import Linear, WordLinear
from rlcap.modeling.policy import Policy
from rlcap.modeling.products import Product
from rlcap.modeling.unroll import Unroll
from rlcap.policies.nic import NIC
from rlcap.training.optimizer import Optimizer
from rlcap.training.scst import SCST
from rlcap.training.update import Update
from rlcap.training.xe import CrossEntropy, reference_actions

REFERENCES = [["a dog runs", "a dog"], ["a cat sits down", "the cat"], ["the dog sits"]]


def make(tie=True, dtype=torch.float64, dropout=0.0, seed=0):
    data = dataset_of(REFERENCES)
    pooled = torch.from_numpy(data.features.pooled).to(dtype).numpy()
    data = dataclasses.replace(data, features=Features(pooled))
    env = CaptionVectorEnv(data=data, max_length=6)
    torch.manual_seed(seed)
    policy = NIC(env.vocabulary, data.features.sizes, 8, dropout, dropout, tie).to(dtype)
    return policy, env, data.batch(torch.arange(3), CPU)


def plain_log_probs(policy, batch, owners, actions, temperature=1.0):
    """One caption and one word at a time, through PyTorch's own LSTM cell."""
    embeddings = policy.head.weight.T if policy.embeddings is None else policy.embeddings
    weights = policy.from_input.weight, policy.from_hidden.weight, None, policy.from_hidden.bias
    result = torch.zeros(actions.shape, dtype=embeddings.dtype)
    for row, owner in enumerate(owners.tolist()):
        image = policy.image(policy.standardize(batch.pooled[owner : owner + 1]))
        state = torch.lstm_cell(image, (torch.zeros_like(image), image), *weights)
        token = policy.vocabulary.start
        for time, action in enumerate(a for a in actions[row].tolist() if a >= 0):
            state = torch.lstm_cell(embeddings[token][None] * policy.word_scale, state, *weights)
            logits = policy.output(state[0][0]) @ policy.head.weight + policy.head.bias
            logits = logits.index_fill(0, torch.tensor(policy.vocabulary.banned), -torch.inf)
            result[row, time] = (logits / temperature).log_softmax(0)[action]
            token = action
    return result


def gradients(loss, module):
    return torch.autograd.grad(loss, list(module.parameters()))


def plain_greedy(policy, batch, owner, length):
    actions = []
    while len(actions) < length and policy.vocabulary.end not in actions:
        options = torch.tensor([[*actions, action] for action in range(len(policy.vocabulary))])
        owners = torch.full((len(options),), owner)
        actions.append(int(plain_log_probs(policy, batch, owners, options)[:, -1].argmax()))
    return actions


@pytest.mark.parametrize("tie", [True, False])
@pytest.mark.parametrize("baseline", ["leave_one_out", "greedy"])
@pytest.mark.parametrize("temperature", [1.0, 0.7])
@pytest.mark.parametrize("kept", [1 << 25, 40], ids=["kept", "recomputed"])
def test_scst_gradients_equal_a_plain_loop(tie, baseline, temperature, kept, monkeypatch):
    monkeypatch.setattr(head, "MOST_PROBABILITIES", kept)
    monkeypatch.setattr(layers, "_WORTH_A_SEARCH", 0)  # So that rows with no gradient are left out.
    policy, env, batch = make(tie, dropout=0.5)  # Dropout must reach neither side.
    trainer = SCST(samples=4, baseline=baseline, temperature=temperature)
    update = Update(policy.train(), env, batch, torch.Generator().manual_seed(1))
    loss = torch.div(*trainer.loss(update))

    actions = env.actions.unflatten(0, (3, -1))[:, :4].flatten(0, 1)
    owners = torch.arange(3).repeat_interleave(4)
    rewards = env.reward(owners, actions).total.view(3, 4).double()
    if baseline == "greedy":
        greedy = pad([plain_greedy(policy, batch, owner, 6) for owner in range(3)])
        baselines = env.reward(torch.arange(3), greedy).total[:, None]
    else:
        baselines = (rewards.sum(1, keepdim=True) - rewards) / 3
    log_probs = plain_log_probs(policy, batch, owners, actions, temperature)
    expected = -((rewards - baselines).view(-1, 1) * log_probs).sum() / (actions >= 0).sum()

    assert abs(expected) > 1e-3
    tolerance = {"rtol": 1e-5, "atol": 1e-7}  # Rewards are float32.
    torch.testing.assert_close(loss, expected, **tolerance)
    torch.testing.assert_close(gradients(loss, policy), gradients(expected, policy), **tolerance)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.integers(3, 6), max_size=5), st.booleans()),
        min_size=1,
        max_size=8,
    )
)
def test_scoring_any_captions_equals_a_plain_loop(rows):
    policy, _, batch = make()
    owners = torch.tensor([owner for owner, _, _ in rows])
    actions = pad([[*words, 0] if ended or not words else words for _, words, ended in rows])
    weights = torch.randn(actions.shape, generator=torch.Generator().manual_seed(0)).double()
    tuned = policy.score(batch, owners, actions)
    plain = plain_log_probs(policy, batch, owners, actions)
    torch.testing.assert_close(tuned, plain)
    torch.testing.assert_close(
        gradients((tuned * weights).sum(), policy), gradients((plain * weights).sum(), policy)
    )


def test_cross_entropy_is_the_mean_over_words_and_ends():
    policy, env, batch = make()
    loss = torch.div(*CrossEntropy(samples=2).loss(Update(policy, env, batch, torch.Generator())))
    owners = torch.tensor([0, 0, 1, 1, 2])
    actions = pad([[*env.vocabulary.encode(c), 0] for group in REFERENCES for c in group])
    expected = -plain_log_probs(policy, batch, owners, actions).sum() / (actions >= 0).sum()
    torch.testing.assert_close(gradients(loss, policy), gradients(expected, policy))


def test_cross_entropy_takes_references_in_turn_and_cuts_off_long_ones():
    policy, _, batch = make()
    env = CaptionVectorEnv(data=dataset_of(REFERENCES), max_length=3)
    turns = [reference_actions(Update(policy, env, batch, None, epoch), 1)[1] for epoch in (0, 1)]
    a, dog, runs = env.vocabulary.encode("a dog runs")
    assert [turn[0].tolist() for turn in turns] == [[a, dog, runs], [a, dog, env.vocabulary.end]]


def test_bfloat16_stays_close_with_float32_log_probs_and_gradients():
    policy, env, batch = make(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        rollout = roll_out(policy, env, batch, noise_for(env, batch, 8))
    actions, owners = rollout.actions.flatten(0, 1), torch.arange(3).repeat_interleave(8)
    plain = plain_log_probs(policy, batch, owners, actions)
    assert rollout.log_probs.dtype == torch.float32
    torch.testing.assert_close(rollout.log_probs.flatten(0, 1), plain, atol=0.02, rtol=0)
    pairs = gradients(rollout.log_probs.sum(), policy), gradients(plain.sum(), policy)
    for tuned, exact in zip(*pairs, strict=True):
        assert tuned.dtype == torch.float32
        assert (tuned - exact).norm() < 0.03 * exact.norm()


def test_a_batch_with_no_advantage_has_zero_gradient(monkeypatch):
    monkeypatch.setattr(layers, "_WORTH_A_SEARCH", 0)
    policy, env, batch = make()
    rollout = roll_out(policy, env, batch, noise_for(env, batch, 2))
    assert not any(g.any() for g in gradients((0 * rollout.log_probs).sum(), policy))


def test_layers_take_extra_axes_and_many_distinct_words():
    torch.manual_seed(0)
    model = torch.nn.ModuleList([Linear(3, 3), WordLinear(3, 3), torch.nn.Embedding(900, 3)])
    model, tokens = model.double(), torch.randint(900, (4, 300))

    def loss():
        state = torch.ones(300, 2, 3).double()
        for step in tokens:
            state = (model[0](state) + model[1].words(step, model[2].weight)[:, None]).tanh()
        return state.square().sum()

    with Unroll().active():
        tuned = loss()
    torch.testing.assert_close(gradients(tuned, model), gradients(loss(), model))


@pytest.mark.parametrize("rows", [1, 2, 64, 65])
def test_a_large_weight_multiplies_alike_from_its_tiles(rows, monkeypatch):
    monkeypatch.setattr("rlcap.modeling.products._BEYOND_THE_CACHE", 0)
    torch.manual_seed(0)
    weight, bias, input = torch.randn(600, 500), torch.randn(600), torch.randn(rows, 500)
    product = Product(weight, bias)
    expected = input.double() @ weight.double().T + bias
    torch.testing.assert_close(product(input).double(), expected, atol=2e-4, rtol=0)


def test_the_optimizer_equals_adamw_with_clipping():
    torch.manual_seed(0)
    ours = torch.nn.Linear(4, 3)
    theirs, trainer = deepcopy(ours), CrossEntropy(schedule="constant", max_gradient_norm=2.0)
    optimizer = Optimizer(ours, None, trainer, total_steps=6)
    groups = [{"params": [theirs.weight]}, {"params": [theirs.bias], "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=trainer.weight_decay)
    for step, size in enumerate([0.1, 10, 0.3, 5, 0.01, 1]):
        inputs = size * torch.randn(7, 4)
        optimizer.forget_gradients()
        ours(inputs).square().sum().backward()
        norm = optimizer.descend(0.0, 7, step)
        adam.zero_grad()
        (theirs(inputs).square().sum() / 7).backward()
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 2.0))
        for group in adam.param_groups:
            group["lr"] = optimizer.rate(step)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-6, rtol=0)


class PointerHead(head.Head):
    def forward(self, outputs):
        return outputs


class Pointer(Policy):
    """Its own head, a nested state and a context that is looked up by owner."""

    def __init__(self, vocabulary, feature_sizes):
        super().__init__(vocabulary, feature_sizes)
        self.head = PointerHead()
        self.words = torch.nn.Embedding(len(vocabulary), 6)
        self.mix = Linear(6, len(vocabulary))

    def encode(self, batch):
        return batch.pooled

    def start(self, context):
        return {"sum": [torch.zeros_like(context)]}

    def step(self, context, state, tokens, owners):
        total = state["sum"][0] + self.words(tokens)
        return self.mix(total * context[owners]), {"sum": [total]}


def test_another_policy_gets_the_same_path():
    _, env, batch = make()
    policy = Pointer(env.vocabulary, {}).double()
    rollout = roll_out(policy, env, batch, noise_for(env, batch, 5))
    actions = rollout.actions.clamp(min=0)
    read = torch.cat([torch.full((3, 5, 1), env.vocabulary.start), actions[..., :-1]], 2)
    logits = policy.mix(policy.words(read).cumsum(2) * batch.pooled[:, None, None])
    plain = logits.log_softmax(3).gather(3, actions[..., None])[..., 0] * rollout.mask
    torch.testing.assert_close(rollout.log_probs, plain)
    torch.testing.assert_close(
        gradients(rollout.log_probs.sum(), policy), gradients(plain.sum(), policy)
    )


def test_the_policy_steps_once_for_each_distinct_beginning():
    policy, _, batch = make()
    rows = []
    policy.from_hidden.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    actions = pad([[3, 4, 0], [3, 4, 5, 0], [3, 5, 0], [3, 4, 0]])
    policy.score(batch, torch.tensor([0, 0, 0, 1]), actions)
    assert rows == [3, 2, 3, 1]


@pytest.mark.parametrize("size", [1, 7, 16, 50])
def test_draws_follow_the_distribution_and_never_take_a_zero(size):
    generator = torch.Generator().manual_seed(size)
    probabilities = torch.rand(2, size, generator=generator) ** 3
    probabilities[:, 1::3] = 0
    probabilities /= probabilities.sum(1, keepdim=True)
    noise = torch.rand(100_000, 2, generator=generator)
    noise[:2] = torch.tensor([[0.0], [np.nextafter(np.float32(1), np.float32(0))]])
    drawn = draw(probabilities, torch.ones(len(noise), dtype=torch.long), noise)
    assert (probabilities[1, drawn] > 0).all()
    shares = drawn.bincount(minlength=size) / len(drawn)
    torch.testing.assert_close(shares, probabilities[1], atol=0.005, rtol=0)


def test_an_examples_samples_do_not_depend_on_its_batch_mates():
    policy, env, _ = make()

    def first_example(*indices):
        batch = env.data.batch(torch.tensor(indices), CPU)
        actions = roll_out(policy, env, batch, noise_for(env, batch, 4)).actions[0]
        return [row[row >= 0].tolist() for row in actions]

    assert first_example(0, 1, 2) == first_example(0, 2)
