# How well the caption fits the photograph, by a CLIP-style model. It needs no references.
similarity:
  fn: rlcap.rewards.similarity.ImageTextSimilarity
  weight: 1.0
  model: ???                # a hub name or folder, such as google/siglip-base-patch16-224
  batch_size: 64
  trust_remote_code: false
