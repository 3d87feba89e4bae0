"""`rlcap check`: does a policy keep the promises that decoders and trainers rely on?"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from rlcap.data.dataset import Dataset
from rlcap.data.scenes import make_scenes
from rlcap.data.signs import make_signs
from rlcap.data.store import DataLike, open_data
from rlcap.decoding.beam import beam_search
from rlcap.errors import RlcapError
from rlcap.modeling.policy import Policy
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.training.checkpoints import Checkpoint
from rlcap.training.job import PolicyLike, find_policy, with_defaults

_EXAMPLES, _LENGTH = 3, 6
_TOLERANCE = 2e-3


def check_policy(
    policy: PolicyLike, settings: Mapping[str, Any] | None = None, *, data: DataLike = None
) -> list[str]:
    """Build the policy with `settings`, and test it on a few examples of `data` or the scenes.

    Returns the rules that it keeps. The first that it breaks raises `RlcapError`.
    """
    kind = find_policy(policy)
    make = make_signs if kind.reads_text else make_scenes
    dataset = kind.examples_of(make(40, 0, 0) if data is None else open_data(data))
    if not (kind.needs_regions or kind.reads_text):  # As for a new photograph.
        dataset = replace(dataset, features=replace(dataset.features, grid=None, regions=None))
    settings = kind.settle(with_defaults(kind, settings or {}, "policy"))
    vocabulary = kind.own_vocabulary(settings) or dataset.build_vocabulary(kind.reads_text)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        trial = _Trial(lambda: kind(vocabulary, dataset.features.sizes, **settings), dataset)
        for rule, test in trial.rules().items():
            try:
                holds = test()
            except Exception as error:
                raise RlcapError(
                    f"{kind.__name__} failed while checking that {rule}: {error!r} "
                    "(RLCAP_TRACEBACK=1 shows where)"
                ) from error
            if not holds:
                raise RlcapError(f"{kind.__name__} breaks the rule that {rule}")
    return list(trial.rules())


class _Trial:
    """Captions that share beginnings and differ in length, and plain ways to score them."""

    def __init__(self, build: Callable[[], Policy], data: Dataset) -> None:
        self._build, self._data = build, data
        train = data.split("train")
        self._examples = train[:: max(len(train) // _EXAMPLES, 1)][:_EXAMPLES]

    def rules(self) -> dict[str, Callable[[], bool]]:
        return {
            "it can be built and calibrated": self._begin,
            "its head gives a distribution over the vocabulary, without banned tokens": self._head,
            "in evaluation mode it is not random": lambda: self._scores().equal(self._scores()),
            "a caption's probability does not depend on the rest of its batch": self._shared,
            "`score` agrees with stepping, at any temperature": self._forced,
            "its gradients are those of a plain loop": self._gradients,
            "beam search can reorder its state": self._beam,
            "its attention and penalty have the right form": self._extras,
            "its `state_dict` holds all that it has learned": self._saved,
        }

    def _begin(self) -> bool:
        self._policy = policy = self._build()
        policy.calibrate(self._data)
        with torch.no_grad():  # A layer that starts at zero would hide a fault behind it.
            for weight in self._weights:
                weight += 0.02 * torch.randn_like(weight)
        self._batch = self._data.batch(self._examples, policy.eval().device)
        vocabulary, rows = policy.vocabulary, []
        for place, index in enumerate(self._examples.tolist()):
            spelled = self._data.features.bind(vocabulary, index).encode(
                self._data.examples[index].captions[0]
            )
            words = [action for action in spelled if action not in vocabulary.banned]
            for kept in (words[: _LENGTH - 1 - place], words[:2], words[:0:-1][:3]):
                rows.append(([*kept, vocabulary.end] + [-1] * _LENGTH)[:_LENGTH])
        self._actions = torch.tensor(rows)
        self._owners = torch.arange(len(rows)) // 3
        return True

    @property
    def _weights(self) -> list[Tensor]:
        return [weight for weight in self._policy.parameters() if weight.requires_grad]

    def _scores(self, temperature: float = 1.0) -> Tensor:
        return self._policy.score(self._batch, self._owners, self._actions, temperature)

    def _tree(self, **options: Any) -> PrefixTree:
        return PrefixTree.reading(self._policy, self._batch, self._owners, self._actions, **options)

    def _one_by_one(self, owners: Tensor, actions: Tensor, temperature: float = 1.0) -> Tensor:
        policy, scores, only = self._policy, torch.zeros(actions.shape), torch.tensor([0])
        for row, example in enumerate(self._examples[owners]):
            context = policy.encode(policy.see(self._data.batch(example[None], policy.device)))
            state, token = policy.start(context), torch.tensor([policy.vocabulary.start])
            own, outputs = actions[row, actions[row] >= 0], []
            for action in own:
                output, state = policy.step(context, state, token, only)
                outputs.append(output)
                token = action[None]
            output = torch.cat(outputs)
            if (again := policy.replay(context)) is not None:
                output = output + (again - again.detach())
            log_probs = (policy.head(output) / temperature).log_softmax(1)
            scores[row, : len(own)] = log_probs.gather(1, own[:, None])[:, 0]
        return scores

    def _head(self) -> bool:
        vocabulary = self._policy.vocabulary
        chances = PrefixTree(self._policy, self._batch, self._owners).probabilities()
        fits = chances.shape == (len(self._batch), len(vocabulary)) and chances.isfinite().all()
        return bool(fits and not chances[:, list(vocabulary.banned)].any())

    def _shared(self) -> bool:
        together = self._tree().log_probs(self._actions)
        return _agree(together, self._one_by_one(self._owners, self._actions))

    def _forced(self) -> bool:
        order = torch.randperm(len(self._owners))
        owners, actions = self._owners[order], self._actions[order]
        forced = self._policy.score(self._batch, owners, actions, 0.7)
        return _agree(forced, self._one_by_one(owners, actions, 0.7))

    def _gradients(self) -> bool:
        def gradient(scores: Tensor) -> Tensor:
            parts = torch.autograd.grad(
                (scores * shares).sum(), self._weights, materialize_grads=True
            )
            return torch.cat([part.flatten() for part in parts])

        shares = torch.randn(self._actions.shape)
        plain = gradient(self._one_by_one(self._owners, self._actions))
        ours = map(gradient, (self._tree().log_probs(self._actions), self._scores()))
        return all((one - plain).norm() < 10 * _TOLERANCE * plain.norm() for one in ours)

    @torch.no_grad()
    def _beam(self) -> bool:
        actions, log_probs = beam_search(self._policy, self._batch, _LENGTH, 3, count=2)
        owners = torch.arange(len(self._batch)).repeat_interleave(2)
        return _agree(log_probs.flatten(), self._one_by_one(owners, actions.flatten(0, 1)).sum(1))

    def _extras(self) -> bool:
        policy = self._policy.train()
        tree = self._tree(keep_states=True)
        weights, log_probs = policy.attention(tree.state), tree.log_probs(self._actions)
        penalty = policy.penalty(tree, log_probs) if policy.has_penalty else torch.zeros(())
        policy.eval()
        has_rows = weights is None or (weights.ndim == 2 and len(weights) == tree.nodes.max() + 1)
        return bool(has_rows and penalty.ndim == 0 and (penalty + log_probs).isfinite().all())

    @torch.no_grad()
    def _saved(self) -> bool:
        loaded = self._build()
        with TemporaryDirectory() as folder:
            path = Path(folder, "weights")
            Checkpoint(self._policy.state_dict(), {}).save(path, self._policy)
            Checkpoint.load(path).load_into(loaded, path)
        twins = loaded.eval(), deepcopy(self._policy)
        given = self._batch, self._owners, self._actions
        return all(_agree(twin.score(*given), self._scores()) for twin in twins)


def _agree(ours: Tensor, plain: Tensor) -> bool:
    return ours.shape == plain.shape and torch.allclose(ours, plain, rtol=0, atol=_TOLERANCE)
