"""Which learner carries out a job on Ray."""

from rlcap.cluster.site import Site
from rlcap.cluster.spread_learner import SpreadLearner
from rlcap.envs import CaptionVectorEnv
from rlcap.hardware import Hardware
from rlcap.modeling.policy import Policy
from rlcap.training.job import Job, uses_ray
from rlcap.training.learner import Learner
from rlcap.training.rllib import RLlibPPO


def learner_on(
    site: Site, hardware: Hardware, job: Job, policy: Policy, env: CaptionVectorEnv
) -> Learner:
    if isinstance(job.trainer, RLlibPPO):
        from rlcap.cluster.rllib_learner import RLlibLearner  # RLlib takes seconds to import.

        return RLlibLearner(site, job, policy, env, hardware)
    if uses_ray(job.workers, job.ray, job.trainer) or site.gpus:  # Only workers get GPUs.
        return SpreadLearner(site, job, policy, env, hardware)
    return Learner(policy, env, job.trainer, hardware, job.seed)  # A warm start that needs no Ray.
