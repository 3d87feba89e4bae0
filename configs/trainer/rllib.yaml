# RLlib's PPO, for NIC on CPUs. workers=N gives it N env runners.
_target_: rlcap.training.rllib.RLlibPPO
epochs: 2
steps: null              # exactly this many RLlib iterations, whatever epochs and min_steps say
min_steps: 150
patience: null           # stop after this many validations without a new best
batch_size: 32           # images
samples: 5               # captions an image
accumulate: 1            # cannot change
learning_rate: 1.5e-4
schedule: trapezoid      # or linear, cosine, constant
weight_decay: 0.0
max_gradient_norm: 1.0
fixed_shapes: false      # cannot change
temperature: 0.5
kl: 0.0                  # cannot change
entropy: 0.0             # RLlib's bonus for each word, against standardised advantages
cross_entropy: 0.0       # cannot change
normalize_terms: false
critic_rate: 3.0e-3
critic_warm_up: 0.0      # share of the iterations in which only the critic learns
critic_hint: true        # subtract what the image's other captions earned from each reward
reuse: 2                 # gradient steps an iteration
clip: 0.2
gae_lambda: 0.95
