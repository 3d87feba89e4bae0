# Self-critical sequence training (Rennie et al. 2017).
_target_: rlcap.training.scst.SCST
epochs: 4
min_steps: 300
steps: null     # exactly this many updates, whatever epochs and min_steps say
batch_size: 32  # images
samples: 5      # captions an image
learning_rate: 2.5e-4
weight_decay: 0.0
max_gradient_norm: 1.0
baseline: leave_one_out  # or greedy
temperature: 0.5
