# Proximal policy optimisation (Schulman et al. 2017).
_target_: rlcap.training.ppo.PPO
epochs: 2
steps: null              # exactly this many updates, whatever epochs and min_steps say
min_steps: 300
patience: null           # stop after this many validations without a new best
batch_size: 32           # images
samples: 5               # captions an image
accumulate: 1            # pieces a batch, to save memory
learning_rate: 1.5e-4
schedule: trapezoid      # or linear, cosine, constant
weight_decay: 0.0
max_gradient_norm: 1.0
fixed_shapes: false      # CUDA graphs and prefetching; not yet run on a GPU
temperature: 0.5
kl: 0.0                  # penalty for straying from the starting model
entropy: 0.0             # bonus for varied samples
cross_entropy: 0.0       # weight of the references' likelihood
normalize_terms: false   # each term as a standard score among its image's captions
critic_rate: 3.0e-3
critic_warm_up: 0.0      # share of the updates in which only the critic learns
critic_hint: true        # show the critic what the image's other captions earned
reuse: 2                 # updates a rollout
clip: 0.2
gae_lambda: 0.95
