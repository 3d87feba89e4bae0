"""Defaults that `--help` shows. They stand apart so that it need not import torch."""

DEFAULT_GRID = 7
NO_ENCODER = "none"
DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_ENCODER = "google/siglip-base-patch16-224"

ANSWER_METRICS = {"vqa": "rlcap.rewards.answers.VqaAccuracy", "anls": "rlcap.rewards.answers.Anls"}
METRICS = {
    "bleu": "rlcap.rewards.bleu.Bleu",
    "rouge": "rlcap.rewards.rouge.RougeL",
    "cider": "rlcap.rewards.cider.CiderD",
    "meteor": "rlcap.rewards.meteor.Meteor",
    "spice": "rlcap.rewards.spice.SpiceFast",
}
