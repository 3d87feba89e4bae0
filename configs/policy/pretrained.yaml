# An image-text model through transformers. It reads the photographs and needs no warm start.
# Unless you set them, it takes trainer.batch_size=8, trainer.weight_decay=0 and
# trainer.learning_rate=1e-4, or 5e-6 without LoRA.
_target_: rlcap.policies.pretrained.Pretrained
model: HuggingFaceTB/SmolVLM-256M-Instruct  # a name on the hub, or a folder
revision: null            # on the hub; by default the latest, which the run then keeps
prompt: null              # by default it asks a chat model for one short sentence
lora_rank: 16             # 0 tunes the whole language model
lora_alpha: 32
frozen_format: fp32       # bf16 halves the memory of the weights that LoRA leaves alone
checkpointing: false      # recompute activations, to save memory
split_images: false       # let SmolVLM cut a photograph into tiles, at many times the cost
cache_megabytes: 2048     # for encoded photographs
trust_remote_code: false
