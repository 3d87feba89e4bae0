# Cross-entropy on the references. It is also the warm start of every other trainer.
_target_: rlcap.training.xe.CrossEntropy
epochs: 10
steps: null              # exactly this many updates, whatever epochs and min_steps say
min_steps: 300
patience: null           # stop after this many validations without a new best
batch_size: 80           # images
samples: 1               # references an image
accumulate: 1            # pieces a batch, to save memory
learning_rate: 2.0e-3
schedule: trapezoid      # or linear, cosine, constant
weight_decay: 0.1
max_gradient_norm: 1.0
fixed_shapes: false      # CUDA graphs and prefetching; not yet run on a GPU
scheduled_sampling: 0.0  # the final chance of reading its own word in place of the reference's
