"""ImageCaptioning.pytorch's models, losses and reward, called unchanged from the user's checkout.

In its action ids, 0 starts and ends a caption.
"""

import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from pycocoevalcap.cider.cider_scorer import precook
from safetensors.torch import load_file
from torch import Tensor, nn

from rlcap.data.features import Batch, Features
from rlcap.policies.icp_weights import UNKNOWN, Words, places
from rlcap.text.vocabulary import WordVocabulary
from suite import models
from suite.inputs import MAX_LENGTH, SAMPLES, SEED, Inputs

MODELS = {"nic": "newfc", "updown": "updown", "transformer": "transformer"}


class Renumbered:
    """One of our vocabularies as it numbers them: 0, the words, and UNK."""

    def __init__(self, vocabulary: WordVocabulary) -> None:
        self.words = Words([*vocabulary.words, UNKNOWN])
        self.ix_to_word = {str(n): word for n, word in enumerate(self.words.spellings, 1)}
        self.unknown = len(self.ix_to_word)
        # By action. The last entry is for our padding, -1.
        self.numbers = torch.tensor([0, 0, self.unknown, *range(1, self.unknown), 0])


def as_text(actions: np.ndarray) -> str:
    """Ids up to and including the first 0."""
    ids = actions.tolist()
    return " ".join(map(str, ids[: ids.index(0) + 1] if 0 in ids else ids))


def reference_ids(inputs: Inputs) -> np.ndarray:
    """The training references as its label file has them: [images, references, time]."""

    def write(path: Path) -> None:
        vocabulary = inputs.vocabulary
        rows = np.zeros((inputs.size.train, SAMPLES, MAX_LENGTH), np.int32)
        for own, example in zip(rows, inputs.examples, strict=False):
            for row, caption in zip(own, example.captions, strict=False):
                actions = vocabulary.encode(caption)[:MAX_LENGTH]
                row[: len(actions)] = actions
        np.save(path, Renumbered(vocabulary).numbers.int().numpy()[rows])

    return np.load(inputs.cached("reference_ids.npy", write))


def frequency_file(inputs: Inputs) -> Path:
    """Document frequencies of the training split, in the form that its scorer reads."""

    def write(path: Path) -> None:
        counts: Counter[tuple[str, ...]] = Counter()
        for own in reference_ids(inputs):
            counts.update({ngram for row in own for ngram in precook(as_text(row))})
        table = {"document_frequency": defaultdict(float, counts), "ref_len": inputs.size.train}
        path.write_bytes(pickle.dumps(table))

    return inputs.cached("frequencies.p", write)


class Icp:
    """Its counterpart of our policy `name`, untrained. `settings` replace its options' defaults."""

    def __init__(self, inputs: Inputs, name: str, **settings: Any) -> None:
        sys.path += [str(inputs.peer), str(inputs.peer / "cider")]
        from captioning.utils import opts

        self._inputs, self._name, self._device = inputs, name, inputs.hardware.device
        self.words = Renumbered(inputs.vocabulary)
        with patch.object(sys, "argv", ["train.py", "--caption_model", MODELS[name]]):
            self.options = opts.parse_opt()
        width = models.settings_of(inputs, name)["width"]
        vars(self.options).update(
            vocab=self.words.ix_to_word,
            vocab_size=len(self.words.ix_to_word),
            fc_feat_size=inputs.size.feature_width,
            att_feat_size=inputs.size.feature_width,
            max_length=MAX_LENGTH,
            train_sample_n=SAMPLES,
            structure_loss_type="new_self_critical",
            rnn_size=width,
            input_encoding_size=width,
        )
        if name != "nic":
            vars(self.options).update(drop_prob_lm=0.0, dropout=0.0)
        if name == "transformer":  # With its cache, which is the faster of its two forms.
            sizes = {"N_enc": 6, "N_dec": 6, "d_model": width, "d_ff": 4 * width}
            vars(self.options).update(sizes, cached_transformer=True)
        vars(self.options).update(settings)
        self.sampled_words: Tensor | None = None

    @cached_property
    def model(self) -> Any:
        from captioning.models import setup

        torch.manual_seed(SEED)
        model = setup(self.options).to(self._device)
        # Its PPO copies the model, and would copy all our features along with a bound method.
        model.register_forward_hook(lambda *call: self._note_length(*call))
        return model

    @cached_property
    def references(self) -> np.ndarray:
        return reference_ids(self._inputs)

    def weights_file(self) -> Path:
        """Our warmed weights, where the models are the same. Its `newfc` is warmed by itself."""
        inputs, name = self._inputs, self._name

        def make(path: Path) -> None:
            own = Icp(inputs, name)
            if name != "nic":
                own.take_weights(models.warmed(inputs, name, inputs.features.sizes))
            elif inputs.largest is not inputs:
                models.take_commonest_words(own.model, Icp(inputs.largest, name).weights_file())
            else:
                adam = torch.optim.Adam(own.model.parameters(), 2e-3)
                for number in range(models.warm_up_steps(inputs, name)):
                    own.update(adam, draw_images(inputs, number, 6), "xe")
            models.save_weights(own.model, path)

        return inputs.cached(f"icp_{name}.safetensors", make)

    def warmed(self) -> "Icp":
        self.model.load_state_dict(load_file(self.weights_file()))
        return self

    def take_weights(self, policy: Any) -> None:
        """The same function as `policy`, in a form that leaves an import all its folding to do."""
        theirs = self.model.state_dict()
        for name, place in places(policy, self.words.words).items():
            if name.endswith("bias_ih"):
                theirs[name].copy_(place.read() - theirs[name.replace("_ih", "_hh")])
            elif name == "embed.0.weight":
                theirs[name].copy_(place.read().where(place.read() > 0, -1))
            elif not name.endswith(("bias_hh", "alpha_net.bias")):
                theirs[name].copy_(place.read())

    def scorer(self) -> Any:
        """Its reward module, with the document frequencies loaded."""
        from captioning.utils import rewards

        rewards.init_scorer(str(frequency_file(self._inputs).with_suffix("")))
        return rewards

    def update(self, adam: torch.optim.Adam, examples: Sequence[int], kind: str) -> None:
        """The body of its training loop. `kind` is xe, self_critical or structure."""
        references = [self.references[index] for index in examples]
        labels = nn.functional.pad(torch.from_numpy(np.stack(references)).long(), (1, 1))
        masks = (torch.arange(MAX_LENGTH + 2) < (labels > 0).sum(2, True) + 2).float()
        pooled, regions, real = self.see(self._inputs.features, examples)
        tensors = pooled, regions, labels.to(self._device), masks.to(self._device), real
        flags = kind == "self_critical", kind == "structure", False
        self.model.train()
        adam.zero_grad()
        with self._inputs.hardware.autocast():
            loss = self._losses(*tensors, references, torch.arange(len(examples)), *flags)["loss"]
        loss.backward()
        nn.utils.clip_grad_value_(self.model.parameters(), 0.1)
        adam.step()

    def see(self, features: Features, examples: Sequence[int]) -> tuple[Tensor, Tensor, Any]:
        """What its loader gives: no regions unless it attends, and no mask unless it needs one."""
        batch = Batch(features, torch.tensor(examples), self._device)
        if not self.options.use_att:
            return batch.pooled, batch.pooled.new_zeros(len(examples), 0, 0), None
        regions, real = batch.regions
        return batch.pooled, regions, None if real.all() else real.float()

    @torch.no_grad()
    def decode(self, features: Features, examples: Sequence[int], beam: int) -> Tensor:
        """With the settings of its evaluation."""
        settings = {"beam_size": beam, "sample_n": 1, "suppress_UNK": 1}
        with self._inputs.hardware.autocast():
            return self.model.eval()(*self.see(features, examples), opt=settings, mode="sample")[0]

    @cached_property
    def _losses(self) -> nn.Module:
        from captioning.modules.loss_wrapper import LossWrapper

        return LossWrapper(self.model, self.options)

    def _note_length(self, model: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, tuple) and model.training:
            self.sampled_words = (output[0] > 0).sum(1).float().mean()


def draw_images(inputs: Inputs, number: int, count: int) -> list[int]:
    return np.random.default_rng([SEED, number]).choice(inputs.size.train, count).tolist()
