"""Fine-tune image captioners with reinforcement learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcap.errors import RlcapError

if TYPE_CHECKING:
    from rlcap.commands.answer import answer
    from rlcap.commands.caption import caption
    from rlcap.commands.check_policy import check_policy
    from rlcap.commands.compare import compare
    from rlcap.commands.evaluate import evaluate
    from rlcap.commands.export import export
    from rlcap.commands.graph import graph
    from rlcap.commands.import_checkpoint import import_checkpoint
    from rlcap.commands.prepare import prepare
    from rlcap.commands.score import score
    from rlcap.commands.train import resume, train
    from rlcap.commands.words import nearest_words
    from rlcap.data.store import open_data
    from rlcap.modeling.head import WordHead
    from rlcap.modeling.policy import Policy
    from rlcap.training.grpo import GRPO
    from rlcap.training.mixer import MIXER
    from rlcap.training.pg import PolicyGradient
    from rlcap.training.ppo import PPO
    from rlcap.training.reinforce import Reinforcer
    from rlcap.training.rllib import RLlibPPO
    from rlcap.training.scst import SCST
    from rlcap.training.xe import CrossEntropy

# Imported on first use, so that `rlcap --help` and `rlcap score` do not wait for torch.
_HOMES = {
    "CrossEntropy": "training.xe",
    "GRPO": "training.grpo",
    "MIXER": "training.mixer",
    "PPO": "training.ppo",
    "Policy": "modeling.policy",
    "PolicyGradient": "training.pg",
    "RLlibPPO": "training.rllib",
    "Reinforcer": "training.reinforce",
    "SCST": "training.scst",
    "WordHead": "modeling.head",
    "answer": "commands.answer",
    "caption": "commands.caption",
    "check_policy": "commands.check_policy",
    "compare": "commands.compare",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "graph": "commands.graph",
    "import_checkpoint": "commands.import_checkpoint",
    "nearest_words": "commands.words",
    "open_data": "data.store",
    "prepare": "commands.prepare",
    "resume": "commands.train",
    "score": "commands.score",
    "train": "commands.train",
}

__all__ = [
    "GRPO",
    "MIXER",
    "PPO",
    "SCST",
    "CrossEntropy",
    "Policy",
    "PolicyGradient",
    "RLlibPPO",
    "Reinforcer",
    "RlcapError",
    "WordHead",
    "answer",
    "caption",
    "check_policy",
    "compare",
    "evaluate",
    "export",
    "graph",
    "import_checkpoint",
    "nearest_words",
    "open_data",
    "prepare",
    "resume",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rlcap' has no attribute {name!r}")
    return getattr(import_module(f"rlcap.{_HOMES[name]}"), name)
