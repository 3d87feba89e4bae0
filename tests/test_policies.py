"""The policies that attend over regions: their equations, their penalties, and that they learn."""

import itertools
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import CPU, curve, dataset_of, pad, with_regions
from PIL import Image

import rlcap
from rlcap import RlcapError
from rlcap.data.scenes import make_scenes
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.loading import list_presets
from rlcap.modeling.prefix_tree import PrefixTree
from rlcap.policies.attend import Attend
from rlcap.policies.attend_hard import HardAttend
from rlcap.policies.guided import Guided
from rlcap.text.vocabulary import WordVocabulary
from rlcap.training.job import find_policy
from rlcap.training.learner import Learner

OWN = f"{Path(__file__).resolve().parents[1] / 'examples' / 'own_policy.py'}:GRUCaptioner"
ATTENDING = ["updown", "attend", "attend_hard", "guided", "transformer"]


DATA = with_regions(dataset_of([["a b c a"], ["b c b a"], ["c a a b"]]), [2, 4, 1])
WORDS = WordVocabulary("abc")


def build(kind, data=DATA, words=WORDS, **settings):
    torch.manual_seed(0)
    policy = kind(words, data.features.sizes, 8, dropout=0.0, image_dropout=0.0, **settings)
    policy.calibrate(data)
    return policy


@pytest.mark.parametrize(
    "policy", [*sorted({*list_presets("policy")} - {"pretrained", "imp"}), OWN]
)
def test_every_policy_keeps_the_protocol(policy):
    assert len(rlcap.check_policy(policy, {"width": 16})) == 9


@pytest.mark.parametrize("policy", [*ATTENDING, OWN])
def test_they_keep_it_with_a_varying_number_of_regions(policy):
    assert len(rlcap.check_policy(policy, {"width": 16}, data=DATA)) == 9


class Noisy(find_policy(OWN)):
    def encode(self, batch):
        return super().encode(batch) | {"image": torch.randn(len(batch), 128)}


class SeesPadding(find_policy(OWN)):
    def encode(self, batch):
        return super().encode(batch) | {"real": torch.ones_like(batch.regions[1])}


class IgnoresOwners(find_policy(OWN)):
    def step(self, context, state, tokens, owners):
        return super().step(context, state, tokens, owners * 0)


class IgnoresTemperature(find_policy(OWN)):
    def score(self, batch, owners, actions, temperature=1.0):
        return super().score(batch, owners, actions)


class LosesGradient(find_policy(OWN)):
    def select(self, state, rows):
        return {name: part.detach()[rows] for name, part in state.items()}


class Forgets(find_policy(OWN)):
    scale = 1

    def calibrate(self, data):
        self.scale = 3

    def start(self, context):
        return {"hidden": context["image"] * self.scale}


class HidesItsNeeds(find_policy(OWN)):
    needs_regions = False


class TiedAndMasked(find_policy(OWN)):
    def __init__(self, vocabulary, feature_sizes, width):
        super().__init__(vocabulary, feature_sizes, width)
        self.again = self.query
        self.register_buffer("mask", torch.nn.Transformer.generate_square_subsequent_mask(3))


def test_tied_weights_and_masks_can_be_saved():
    assert len(rlcap.check_policy(TiedAndMasked, {"width": 8}, data=DATA)) == 9
    with pytest.raises(RlcapError, match=r"policy\.width has no default"):
        rlcap.check_policy(TiedAndMasked, data=DATA)


class Crashes(find_policy(OWN)):
    def start(self, context):
        return {}


@pytest.mark.parametrize(
    ("policy", "rule"),
    [
        (Noisy, "not random"),
        (SeesPadding, "rest of its batch"),
        (IgnoresOwners, "rest of its batch"),
        (IgnoresTemperature, "any temperature"),
        (LosesGradient, "gradients"),
        (Forgets, "state_dict"),
        (HidesItsNeeds, "failed while checking"),
        (Crashes, "failed while checking.*KeyError"),
    ],
)
def test_check_policy_names_the_broken_rule(policy, rule):
    with pytest.raises(RlcapError, match=rule):
        rlcap.check_policy(policy, data=DATA)


def test_soft_attention_and_its_penalty_follow_the_equations():
    policy, batch = build(Attend, doubly_stochastic=0.5), DATA.batch(torch.arange(3), CPU)
    captions, expected, penalty = [[3, 4, 0], [5, 0], [4, 4, 3, 0]], [], 0
    for example, caption in enumerate(captions):
        alone = DATA.batch(torch.tensor([example]), CPU)
        regions, (hidden, cell) = policy.regions(alone)[0], policy.start(policy.encode(alone))[:2]
        attend, totals = policy.attend, 0
        for token, action in zip([WORDS.start, *caption], caption, strict=False):
            weights = (
                torch.tanh(attend.key(regions) + attend.query(hidden)) @ attend.score
            ).softmax(0)
            seen = policy.gate(hidden).sigmoid() * (weights @ regions)
            word = policy.from_word(policy.head.weight[:, token] * 8**0.5)
            i, f, g, o = (policy.lstm(torch.cat([seen, hidden], 1)) + word[:32]).chunk(4, 1)
            cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
            hidden = o.sigmoid() * cell.tanh()
            output = (policy.deep_output(torch.cat([seen, hidden], 1)) + word[32:]).tanh()
            expected.append(policy.head(policy.output(output)).log_softmax(1)[0, action])
            totals = totals + weights
        penalty += 0.5 * (1 - totals).square().sum()
    actions = pad(captions)
    tree = PrefixTree.reading(policy, batch, torch.arange(3), actions, keep_states=True)
    log_probs = tree.log_probs(actions)
    torch.testing.assert_close(log_probs[actions >= 0], torch.stack(expected))
    torch.testing.assert_close(policy.penalty(tree, log_probs), penalty)


def test_hard_attention_has_the_gradient_of_its_expected_loss():
    """Over every way in which two captions can look, weighted by its chance."""
    data = with_regions(DATA, [2, 2, 1])
    policy = build(HardAttend, data, soft_share=0.0, reinforce=1.0, entropy_bonus=0.0)
    actions, expected_loss, mean_surrogate = pad([[3, 0], [4, 0]]), 0, 0
    for looks in itertools.product(itertools.product((0, 1), repeat=2), repeat=2):
        glances = iter(torch.eye(2)[torch.tensor(looks)])
        policy.glance = lambda attention, glances=glances: next(glances)
        batch = data.batch(torch.arange(2), CPU)
        tree = PrefixTree.reading(policy, batch, torch.arange(2), actions, keep_states=True)
        log_probs = tree.log_probs(actions)
        chance = tree.along(lambda s: (s.attention * s.glance).sum(1)).prod()
        expected_loss += chance * -log_probs.sum()
        mean_surrogate += chance.detach() * (policy.penalty(tree, log_probs) - log_probs.sum())
    weights = list(policy.parameters())
    exact = torch.autograd.grad(expected_loss, weights, retain_graph=True)
    torch.testing.assert_close(
        torch.autograd.grad(mean_surrogate, weights), exact, atol=1e-4, rtol=0
    )
    assert exact[[w is policy.attend.score for w in weights].index(True)].norm() > 0.01


def test_hard_attention_draws_its_looks_only_in_training():
    policy, chances = build(HardAttend, soft_share=0.25), torch.tensor([[0.2, 0.8, 0]] * 4000)
    glances = policy.train().glance(chances)
    assert (glances == 1).float().mean(0).tolist() == pytest.approx([0.15, 0.6, 0], abs=0.03)
    assert policy.eval().glance(chances).unique(dim=0).tolist() == [[0, 1, 0]]


def guides_of(policy, data, examples):
    found = policy.bank(data.batch(torch.tensor(examples), CPU)).tolist()
    return [[policy.vocabulary.decode([a for a in row if a > 0]) for row in own] for own in found]


def test_guides_come_from_the_nearest_training_images_but_never_the_images_own():
    data = dataset_of([[f"w{n}"] for n in range(8)], val=[["w8"], ["w9"]])
    data.features.pooled[:] = np.array([0, 1, 3, 7, 15, 31, 63, 0, 16.5, 31])[:, None]
    data, words = with_regions(data, [1] * 10), WordVocabulary(f"w{n}" for n in range(10))
    policy = build(Guided, data, words, neighbours=2, guides=2)
    # Images 0 and 7 are one photograph, and so are 5 and 9.
    found = map(set, guides_of(policy, data, [0, 7, 3, 8, 9]))
    assert list(found) == [{"w1", "w2"}, {"w1", "w2"}, {"w2", "w1"}, {"w4", "w3"}, {"w4", "w3"}]


def test_the_guide_steers_attention_and_the_bonus_spreads_it():
    policy, batch = build(Guided, entropy_bonus=0.5).eval(), DATA.batch(torch.tensor([1]), CPU)
    actions, looks, scores = pad([[3, 4, 0]]), [], []
    for guide in ([3, 3, 0], [5, 4, 0]):
        policy.bank.forward = lambda batch, guide=guide: torch.tensor([[guide]])
        tree = PrefixTree.reading(policy, batch, torch.tensor([0]), actions, keep_states=True)
        looks.append(policy.attention(tree.state))
        scores.append(tree.log_probs(actions))
    assert (looks[0] - looks[1]).abs().max() > 1e-3
    assert (scores[0] - scores[1]).abs().max() > 1e-4
    spread = torch.distributions.Categorical(looks[1]).entropy().sum()
    torch.testing.assert_close(policy.penalty(tree, scores[1]), -0.5 * spread)


@pytest.mark.parametrize("policy", ATTENDING)
def test_every_trainer_has_a_gradient_for_it(policy):
    env = CaptionVectorEnv(data=DATA, vocabulary=WORDS)
    settings = {"steps": 2, "batch_size": 3, "temperature": 1}
    critics = rlcap.MIXER, rlcap.PolicyGradient, rlcap.PPO
    for trainer in [rlcap.GRPO(**settings), *(k(critic_warm_up=0, **settings) for k in critics)]:
        learner = Learner(build(find_policy(policy)), env, trainer, Hardware.choose("cpu"), 0)
        assert all(learner.step(n).curves["train/gradient_norm"] > 0 for n in range(2))


def test_guides_are_ranked_by_their_consensus():
    data = make_scenes(30, 1, 0)
    words = WordVocabulary.build(data.training_captions, 1)
    policy = build(Guided, data, words, neighbours=30, guides=5)

    def ngrams(caption, n):
        actions = [*words.encode(caption), words.end]
        return Counter(zip(*(actions[i:] for i in range(n)), strict=False))

    def vector(caption, n):
        weights = {g: c * math.log(30 / documents[g]) for g, c in ngrams(caption, n).items()}
        return {g: w / math.hypot(*weights.values()) for g, w in weights.items()}

    documents = Counter(
        gram
        for example in data.examples[:30]
        for gram in {g for c in example.captions for n in range(1, 5) for g in ngrams(c, n)}
    )
    captions = data.training_captions
    vectors = [{g: w for n in range(1, 5) for g, w in vector(c, n).items()} for c in captions]
    votes = {}
    for caption, own in zip(captions, vectors, strict=True):
        cosines = [sum(w * v.get(g, 0) for g, w in own.items()) for v in vectors if v is not own]
        votes[words.decode(words.encode(caption))] = sum(sorted(cosines)[-62:])
    found = [votes[guide] for guide in guides_of(policy, data, [30])[0]]
    assert found[0] == pytest.approx(max(votes.values()))
    assert found == sorted(found, reverse=True)


@pytest.mark.parametrize("policy", [*ATTENDING, OWN])
def test_it_learns_the_scenes_and_scst_raises_its_test_cider(policy, data, scene_files, cli):
    settings = ["policy.neighbours=4"] if policy == "guided" else []
    code, _, _ = cli(
        "train", f"data={data}", f"policy={policy}", "policy.width=32", *settings, "out=run",
        "warm_start.steps=200", "warm_start.batch_size=32", "warm_start.learning_rate=1e-2",
        "trainer.steps=40", "trainer.batch_size=16", "trainer.learning_rate=2e-3",
        "validate_every=200",
    )  # fmt: skip
    assert code == 0
    before, after = (
        rlcap.evaluate(run, metrics="cider", policy=OWN)["CIDEr"]
        for run in ("run/warm_start", "run")
    )
    print("CIDEr", policy, before, after)
    assert curve("run/warm_start", "val/CIDEr")[0][1] + 1.5 < before < after
    if policy in ("attend", "attend_hard", "guided"):
        assert curve("run/warm_start", "train/penalty")

    photograph = scene_files / "images" / "scene-0799.png"
    [result] = rlcap.caption("run", photograph, policy=OWN, draw="looks.png")
    assert result["caption"] == rlcap.evaluate("run", metrics="rouge", policy=OWN).captions[-1]
    rows_of_tiles = math.ceil((len(result["caption"].split()) + 1) / 6)
    assert Image.open("looks.png").size == (624, 24 + 118 * rows_of_tiles)


@pytest.mark.parametrize("policy", ATTENDING)
def test_it_trains_in_bfloat16(policy):
    exact = build(find_policy(policy)).eval()
    given = DATA.batch(torch.arange(3), CPU), torch.tensor([0, 0, 2]), pad([[3, 0], [3, 4, 0], [0]])
    with torch.autocast("cpu", torch.bfloat16):
        rough = PrefixTree.reading(exact, *given).log_probs(given[2]), exact.score(*given)
    torch.testing.assert_close(rough, (exact.score(*given),) * 2, atol=0.15, rtol=0)
    sum(rough).sum().backward()
    assert exact.head.weight.grad.isfinite().all()


def test_a_policy_says_how_to_prepare_the_regions_it_lacks(scene_files, refused, tmp_path):
    images = scene_files / "images"
    rlcap.prepare(scene_files / "captions.jsonl", "flat", images=images, encoder="pixels", grid=0)
    message = refused("train", "data=flat", "policy=updown", "out=run")
    assert "attends over regions" in message
    assert "from --images" in message
    assert not (tmp_path / "run").exists()


def test_a_run_of_an_own_policy_opens_only_when_its_code_is_named(data, cli, refused):
    source = Path(OWN.rpartition(":")[0]).read_text()
    Path("mine, [é].py").write_text(source)
    mine, short = "mine, [é].py:GRUCaptioner", ["trainer=xe", "trainer.steps=2"]
    assert cli("train", f"data={data}", f"policy={mine}", "policy.width=8", *short, "out=a")[0] == 0
    assert "--policy" in refused("evaluate", "a")
    assert "--policy" in refused("train", "init=a")
    assert "not a NIC" in refused("evaluate", "a", "--policy", "nic")
    assert "policy.depth is not a setting" in refused("train", f"policy={mine}", "policy.depth=1")
    assert cli("train", "init=a", f"policy={mine}", *short, "out=b")[0] == 0
    assert cli("train", "resume=b")[0] == 0
    assert cli("compare", "a", "b", "--policy", mine)[0] == 0
    Path("mine, [é].py").unlink()
    assert cli("words", "b", "red", "--policy", "b/policy_source.py:GRUCaptioner")[0] == 0
    assert cli("check", "b/policy_source.py:GRUCaptioner", "policy.width=8")[1].count("ok") >= 9
