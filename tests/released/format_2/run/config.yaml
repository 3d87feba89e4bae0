data: data
init: null
policy:
  _target_: rlcap.policies.asg2caption.ASG2Caption
  width: 6
  roles: true
  graph_layers: 2
  content: true
  flow: true
  update: true
  project: true
  geometry: true
  normalize: true
  dropout: 0.0
  image_dropout: 0.0
trainer:
  _target_: rlcap.training.ppo.PPO
  epochs: 2
  steps: 6
  min_steps: 300
  patience: null
  batch_size: 3
  samples: 5
  accumulate: 1
  learning_rate: 0.01
  schedule: trapezoid
  weight_decay: 0.0
  max_gradient_norm: 1.0
  temperature: 1
  kl: 0.1
  entropy: 0.0
  cross_entropy: 0.0
  critic_rate: 0.003
  critic_warm_up: 0.0
  critic_hint: true
  reuse: 2
  clip: 0.2
  gae_lambda: 0.95
warm_start:
  _target_: rlcap.training.xe.CrossEntropy
  epochs: 10
  steps: 200
  min_steps: 300
  patience: null
  batch_size: 6
  samples: 1
  accumulate: 1
  learning_rate: 0.03
  schedule: trapezoid
  weight_decay: 0.1
  max_gradient_norm: 1.0
reward:
  coverage:
    fn: rlcap.rewards.graph.GraphCoverage
    weight: 2.0
    labels: true
  structure:
    fn: rlcap.rewards.graph.GraphCoverage
    weight: 6.0
    labels: false
  cider:
    fn: rlcap.rewards.cider.CiderD
    weight: 1.0
seed: 0
device: auto
precision: auto
max_length: 8
min_count: 1
validate_every: null
checkpoint_every: null
workers: 1
ray:
  address: null
  gpus_per_worker: 1.0
  cpus_per_worker: null
  reward_actors: {}
