"""The run folder of a model that predicts scene graphs."""

from rlcap.data.dataset import Dataset
from rlcap.errors import RlcapError
from rlcap.folders import PathLike
from rlcap.policies.imp import IMP
from rlcap.policies.imp_inputs import Labels
from rlcap.training.job import PolicyLike, with_defaults
from rlcap.training.run import Run


class GraphRun(Run):
    def __init__(self, folder: PathLike) -> None:
        super().__init__(folder)
        if not self.predicts_graphs:
            raise RlcapError(
                f"{folder} predicts no scene graphs; `rlcap train policy=imp` makes one"
            )
        labels = self._manifest["labels"]
        self.labels = Labels(labels["classes"], labels["predicates"])

    @property
    def reads_grid(self) -> bool:
        return "regions" in self.feature_sizes

    def new_model(self) -> IMP:
        settings = with_defaults(IMP, self.policy_settings, "policy")
        return IMP(self.labels, self.feature_sizes, **settings)

    def load_model(self, which: str = "best") -> IMP:
        self.load_weights(model := self.new_model(), which)
        return model.eval()

    def examples_of(self, data: Dataset) -> Dataset:
        return data.per_scene()

    def _used_features(self) -> list[str]:
        return ["regions"] * self.reads_grid


def open_run(folder: PathLike, policy: PolicyLike | None = None) -> Run:
    """Of either kind."""
    run = Run(folder, policy)
    return GraphRun(folder) if run.predicts_graphs else run
