# Self-critical sequence training (Rennie et al. 2017).
_target_: rlcap.training.scst.SCST
epochs: 4
steps: null              # exactly this many updates, whatever epochs and min_steps say
min_steps: 300
patience: null           # stop after this many validations without a new best
batch_size: 32           # images
samples: 5               # captions an image
accumulate: 1            # pieces a batch, to save memory
learning_rate: 2.5e-4
schedule: trapezoid      # or linear, cosine, constant
weight_decay: 0.0
max_gradient_norm: 1.0
fixed_shapes: false      # CUDA graphs and prefetching; not yet run on a GPU
temperature: 0.5
kl: 0.0                  # penalty for straying from the starting model
entropy: 0.0             # bonus for varied samples
cross_entropy: 0.0       # weight of the references' likelihood
normalize_terms: false   # each term as a standard score among its image's captions
baseline: leave_one_out  # or greedy
