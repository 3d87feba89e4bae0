"""Training updates, with the reward and the optimiser: each trainer on NIC, SCST on each policy."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from rlcap.allocator import keep_freed_memory
from rlcap.envs import CaptionVectorEnv
from rlcap.modeling.policy import Policy
from rlcap.training.job import build_trainer, find_policy
from rlcap.training.learner import Learner
from rlcap.training.trainer import Trainer
from suite import icp, models
from suite.inputs import MAX_LENGTH, SAMPLES, SEED, Inputs
from suite.measure import Case, Measured, Turn
from suite.plain import GeneratingLearner, PlainLearner

RATE = 1e-7  # So small that the timed updates leave the captions as they are.
_STEPS, _FIRST = 10_000, 5000  # By then MIXER's boundary is at 0, and no critic is warming up.
_GREEDY = {"baseline": "greedy"}
# Its PPO samples for every update, and has a frozen model score the samples for a KL penalty.
_PPO_AS_ICP = {"reuse": 1, "kl": 0.02}


class Recipe(NamedTuple):
    policy: str
    algorithm: str
    settings: dict[str, Any]
    rounds: int
    icp_loss: str | None = None
    target: float | None = None
    images: int = 10
    fixed_shapes: bool = False

    def trainer(self) -> Trainer:
        usual = {"steps": _STEPS, "batch_size": self.images, "samples": SAMPLES}
        usual |= {"learning_rate": RATE, "fixed_shapes": self.fixed_shapes}
        usual |= {} if self.algorithm == "xe" else {"temperature": 1}
        return type(build_trainer(self.algorithm, "trainer"))(**usual, **self.settings)


_RECIPES = {
    "xe/nic": Recipe("nic", "xe", {}, 5, "xe"),
    "scst/nic/greedy": Recipe("nic", "scst", _GREEDY, 15, "self_critical", 4),
    "scst/nic/leave_one_out": Recipe("nic", "scst", {}, 15, "structure", 4),
    "scst/nic/default_batch": Recipe("nic", "scst", {}, 5, "structure", images=32),
    "mixer/nic": Recipe("nic", "mixer", {}, 3),
    "pg/nic": Recipe("nic", "pg", {}, 1),
    "grpo/nic": Recipe("nic", "grpo", {}, 3),
    "ppo/nic": Recipe("nic", "ppo", {}, 3, "structure"),
    "scst/updown/greedy": Recipe("updown", "scst", _GREEDY, 5, "self_critical", 3),
    "scst/transformer/greedy": Recipe("transformer", "scst", _GREEDY, 5, "self_critical", 3),
    **{
        f"scst/{policy}": Recipe(policy, "scst", {}, 3)
        for policy in ("attend", "attend_hard", "guided", "asg2caption", "m4c")
    },
    "scst/pretrained": Recipe("pretrained", "scst", {}, 3, images=2),
}


def cases(inputs: Inputs) -> Iterator[Case]:
    for name, recipe in _RECIPES.items():
        if inputs.fixed_shapes and find_policy(recipe.policy).has_fixed_shapes:
            recipe = recipe._replace(fixed_shapes=True)
        if not (inputs.peer and recipe.icp_loss):
            yield _beside_a_plain_loop(name, recipe, inputs)
            continue
        if recipe.algorithm == "ppo":
            recipe = recipe._replace(settings=_PPO_AS_ICP)
        if inputs.device != "cpu" and recipe.target:
            for images in (10, 256):
                yield _beside_icp(f"{name}/{images}", recipe._replace(images=images, target=5))
        else:
            yield _beside_icp(name, recipe)


def _beside_icp(name: str, recipe: Recipe) -> Case:
    model = icp.MODELS[recipe.policy]
    baseline = f"ImageCaptioning.pytorch's `{model}`"
    return _case(
        name, recipe, baseline=baseline, theirs=partial(_icp, recipe), least_ratio=recipe.target
    )


def _beside_a_plain_loop(name: str, recipe: Recipe, inputs: Inputs) -> Case:
    theirs = partial(_plain, recipe)
    if recipe.policy != "pretrained":
        return _case(name, recipe, baseline="a plain loop", theirs=theirs)
    note = f", {inputs.model or 'a tiny random model'}"
    return _case(
        name,
        recipe,
        note,
        baseline="`generate`, then a forward pass",
        theirs=theirs,
        is_sized=False,
    )


def _case(name: str, recipe: Recipe, note: str = "", **rest: Any) -> Case:
    updates = recipe.trainer().updates_per_batch
    note += f", {updates} updates" if updates > 1 else ""
    note += ", fixed shapes" if recipe.fixed_shapes else ""
    return Case(
        name=name,
        input=f"{recipe.images} images x {SAMPLES}{note}",
        ours=partial(_ours, recipe),
        rounds=recipe.rounds,
        counts_flops=not recipe.fixed_shapes,  # The counter cannot see into a CUDA graph.
        **rest,
    )


def _policy_and_environment(name: str, inputs: Inputs) -> tuple[Policy, CaptionVectorEnv]:
    data, reward = models.data_for(inputs, name), models.reward_for(name)
    policy, device = models.warmed(inputs, name, data.features.sizes), inputs.hardware.device
    return policy, CaptionVectorEnv(1, data, reward, "train", policy.vocabulary, MAX_LENGTH, device)


def _ours(recipe: Recipe, inputs: Inputs) -> Turn:
    keep_freed_memory()  # As `rlcap.train` does.
    trainer = recipe.trainer()
    learner = Learner(
        *_policy_and_environment(recipe.policy, inputs), trainer, inputs.hardware, SEED
    )

    def turn(number: int) -> Measured:
        first = _FIRST + number * trainer.updates_per_batch
        records = [learner.step(first + part) for part in range(trainer.updates_per_batch)]
        return Measured(words=records[0].curves.get("sample/length"))

    return turn


def _plain(recipe: Recipe, inputs: Inputs) -> Turn:
    policy, env = _policy_and_environment(recipe.policy, inputs)
    kind = GeneratingLearner if policy.is_pretrained else PlainLearner
    learner, train = kind(policy, env, recipe.trainer(), inputs.hardware), env.data.split("train")

    def turn(number: int) -> Measured:
        examples = train[torch.randint(len(train), (recipe.images,))]
        return Measured(words=learner.learn(recipe.algorithm, examples))

    return turn


def _icp(recipe: Recipe, inputs: Inputs) -> Turn:
    peer = icp.Icp(inputs, recipe.policy).warmed()
    if recipe.icp_loss != "xe":
        peer.scorer()
    if recipe.algorithm == "ppo":
        frozen = inputs.cached("icp_nic.pth", partial(torch.save, peer.model.state_dict()))
        vars(peer.options).update(use_ppo=1, ppo_old_model_path=frozen)
    adam = torch.optim.Adam(peer.model.parameters(), RATE)

    def turn(number: int) -> Measured:
        peer.update(adam, icp.draw_images(inputs, number, recipe.images), recipe.icp_loss)
        return Measured(words=peer.sampled_words)

    return turn
