"""Randomly initialised image-text models of three families, saved as the hub would have them."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from rlcap.data.scenes import make_scenes

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
VISION = SMALL | {"image_size": 32, "patch_size": 8, "num_hidden_layers": 1}
TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role | capitalize }}:{% for part in m.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}<end>\n{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
SPECIAL = ["<pad>", "<s>", "</s>", "<end>", "<image>"]


def subwords(**named):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = [*map(chr, range(33, 127)), "Ġ", "Ċ"]
    trainer = trainers.BpeTrainer(
        vocab_size=200, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(make_scenes(40, 0, 0).training_captions, trainer)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>", **named
    )


def llama(tokenizer):
    # As in real models, the head has more rows than the tokenizer has tokens.
    return hf.LlamaConfig(
        **SMALL, num_key_value_heads=2, vocab_size=len(tokenizer) + 3, initializer_range=0.2
    )


def smolvlm():
    images = hf.Idefics3ImageProcessorPil(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = hf.Idefics3Processor(images, subwords(), image_seq_len=4, chat_template=TEMPLATE)
    config = hf.Idefics3Config(
        text_config=llama(processor.tokenizer),
        vision_config=VISION,
        image_token_id=4,
        pad_token_id=0,
    )
    model = hf.Idefics3ForConditionalGeneration(config)
    model.generation_config.eos_token_id = [2, 3]  # The template closes an answer with the second.
    return model, processor


def llava():
    """It has no chat template."""
    images = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    processor = hf.LlavaProcessor(images, subwords(), 8, "default", num_additional_image_tokens=1)
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION),
        text_config=llama(processor.tokenizer),
        image_token_index=4,
        vision_feature_layer=-1,
    )
    return hf.LlavaForConditionalGeneration(config), processor


def blip():
    words = sorted(
        {w for c in make_scenes(40, 0, 0).training_captions for w in c[:-1].lower().split()}
    )
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "##s", *words]
    tokenizer = hf.BertTokenizer({token: n for n, token in enumerate(tokens)})
    processor = hf.BlipProcessor(
        hf.BlipImageProcessorPil(size={"height": 32, "width": 32}), tokenizer
    )
    text = SMALL | {"vocab_size": len(tokens) + 1, "bos_token_id": len(tokens), "sep_token_id": 3}
    config = hf.BlipConfig(
        text_config=text | {"initializer_range": 0.2, "hidden_dropout_prob": 0.1},
        vision_config=VISION | {"initializer_range": 0.2},
    )
    return hf.BlipForConditionalGeneration(config), processor


FAMILIES = {"smolvlm": smolvlm, "llava": llava, "blip": blip}


def save_family(name, folder):
    torch.manual_seed(0)
    for part in FAMILIES[name]():
        part.save_pretrained(folder)
    return str(folder)
