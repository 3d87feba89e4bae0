data: data
init: null
policy:
  _target_: rlcap.policies.nic.NIC
  width: 6
  dropout: 0.2
  image_dropout: 0.4
  tie_embeddings: true
trainer:
  _target_: rlcap.training.scst.SCST
  epochs: 4
  steps: 6
  min_steps: 300
  batch_size: 4
  samples: 5
  learning_rate: 0.01
  weight_decay: 0.0
  max_gradient_norm: 1.0
  baseline: leave_one_out
  temperature: 1
warm_start:
  _target_: rlcap.training.xe.CrossEntropy
  epochs: 10
  steps: 30
  min_steps: 300
  batch_size: 8
  samples: 1
  learning_rate: 0.03
  weight_decay: 0.1
  max_gradient_norm: 1.0
reward:
  cider:
    fn: rlcap.rewards.cider.CiderD
    weight: 1.0
seed: 0
device: auto
precision: auto
max_length: 4
min_count: null
validate_every: null
checkpoint_every: null
