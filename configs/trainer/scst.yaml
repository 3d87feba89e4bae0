# Self-critical sequence training (Rennie et al. 2017).
_target_: rlcap.training.scst.SCST
epochs: 4
steps: null
batch_size: 16
samples: 5
learning_rate: 2.0e-4
weight_decay: 0.0
max_gradient_norm: 1.0
baseline: leave_one_out  # or greedy
temperature: 1.0
