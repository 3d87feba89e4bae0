# rlcap train data=DATA policy=nic trainer=scst reward=cider out=RUN
defaults:
  - _self_
  - policy: nic
  - trainer: scst
  - trainer@warm_start: xe
  - reward: cider  # left alone, vqa for answers
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

data: null              # a prepared data set; by default that of init, else the built-in scenes
out: null               # the new run folder; by default runs/<date and time>
init: null              # start from this run's best weights, with a new optimiser and schedule
resume: null            # continue this run exactly where it stopped
seed: 0
device: auto            # cpu, cuda, cuda:1...
precision: auto         # fp32 or bf16; auto takes bf16 where the hardware has it
max_length: null        # actions a caption; by default enough for 99% of training captions
min_count: null         # uses that earn a word its place; by default 5, or fewer on small data
new_words: false        # with init, add the words of the data that its vocabulary lacks
tune_encoder: null      # also train this many of the image encoder's last blocks; by default as init, else 0
encoder_rate: null      # their learning rate; by default as init, else 1e-5
validate_every: null    # updates; by default a sixth of the run
checkpoint_every: null  # updates; by default validate_every, and at most 500
workers: 1              # processes that share each batch, through Ray; one GPU each where there are any
ray:
  address: null         # a cluster to join; by default Ray starts here, on loopback
  gpus_per_worker: 1.0  # below 1, workers share a GPU
  cpus_per_worker: null # by default an equal share of this machine, or 1 on a cluster
  reward_actors: {}     # processes for a slow term, as in +ray.reward_actors.NAME=4

hydra:
  # rlcap writes the run folder itself, and Hydra nothing.
  run:
    dir: .
  output_subdir: null
  help:
    template: |
      usage: rlcap train [KEY=VALUE ...] [--multirun] [--config-dir DIR] [--cfg job]

      Train a captioner, or fine-tune one. With no arguments, it runs on the built-in scenes.

        rlcap train data=DATA out=RUN                  warm start, then SCST
        rlcap train init=RUN reward=spider out=RUN2    fine-tune the best weights of RUN
        rlcap train resume=RUN                         continue RUN
        rlcap train resume=RUN trust=true              and let another user's run use its own code
        rlcap train policy=my_policy.py:MyPolicy       a policy of your own
        rlcap train +reward.brevity.fn=my_rewards.py:brevity +reward.brevity.weight=0.2

      Groups (choose with GROUP=OPTION):

      $APP_CONFIG_GROUPS
      Settings (change with KEY=VALUE, as in trainer.steps=100):

      $CONFIG
      --hydra-help lists Hydra's own options.
