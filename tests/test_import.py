"""`rlcap import`, against a plain reading of the paper's model over asg2cap's weight names."""

import json
import math
import os
from dataclasses import replace

import pytest
import torch
from conftest import CPU, pad

import rlcap
from rlcap.data.features import Features
from rlcap.data.graph_table import GraphTable, index_graphs
from rlcap.data.scenes import make_scenes
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.training.run import Run

WIDTH, POOLED, BOXES = 8, 5, 12
BOS, EOS, UNK = range(3)
WORDS = ["<BOS>", "<EOS>", "<UNK>", "a", "red", "blue", "circle", "square", "above", "man's", "."]
FULL = "rgcn.flow.memory"
GRAPH_VARIANTS = ["rgcn", "rgcn.flow", "rgcn.memory", FULL]


def graph_of(attribute_counts, relations):
    objects = (GraphObject((i, 0, 9, 9 - i), (None,) * n) for i, n in enumerate(attribute_counts))
    return Graph(tuple(objects), tuple(GraphRelation(*ends) for ends in relations), (9, 9))


GRAPHS = [
    graph_of([0], []),
    graph_of([3, 0], []),
    graph_of([0, 2], [(1, 0)]),
    graph_of([1, 0, 2, 0], [(0, 1), (0, 2), (2, 1), (0, 1), (3, 3)]),
]


@pytest.fixture(scope="module")
def data():
    """A few scenes' captions, with awkward graphs and ready-made features."""
    scenes, generator = make_scenes(train=6, val=2, test=2), torch.Generator().manual_seed(0)
    entries, regions = index_graphs([GRAPHS] * len(scenes.examples))
    pooled = torch.randn(len(regions), POOLED, generator=generator).numpy()
    boxes = torch.randn(sum(map(len, regions)), BOXES, generator=generator).numpy()
    table = GraphTable(entries, boxes)
    return replace(scenes, features=Features(pooled), encoder=None, load_graphs=lambda: table)


def random_checkpoint(variant=FULL, embed_first=True, pooled=POOLED, boxes=BOXES):
    parts, d, shapes = variant.split("."), WIDTH, {}

    def linear(name, outputs, inputs):
        shapes.update({f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)})

    linear("mp_encoder.ft_embed", d, pooled + d)
    if "node" in parts:
        linear("attn_encoder.ft_embed", d, boxes)
    else:
        if embed_first:
            linear("attn_encoder.first_embedding.0", d, boxes)
        for depth, inputs in enumerate([d if embed_first else boxes, d]):
            shapes[f"attn_encoder.layers.{depth}.loop_weight"] = (inputs, d)
            shapes[f"attn_encoder.layers.{depth}.weight"] = (6, inputs, d)
    shapes["decoder.embedding.we.weight"] = (len(WORDS), d)
    for lstm, inputs in (("decoder.attn_lstm", 3 * d), ("decoder.lang_lstm", 2 * d)):
        shapes |= {f"{lstm}.weight_ih": (4 * d, inputs), f"{lstm}.weight_hh": (4 * d, d)}
        shapes |= {f"{lstm}.bias_ih": (4 * d,), f"{lstm}.bias_hh": (4 * d,)}
    linear("decoder.attn.linear_query", d, d)
    shapes |= {"decoder.attn.attn_w.weight": (1, d), "decoder.attn_linear_context.weight": (d, d)}
    for part, name, inputs, outputs in (
        ("flow", "address_layer", 2 * d, 4),
        ("memory", "memory_update_layer", 2 * d, 2 * d),
        ("memory", "sentinal_layer", d, 1),
    ):
        if part in parts:
            linear(f"decoder.{name}.0", d, inputs)
            linear(f"decoder.{name}.2", outputs, d)

    torch.manual_seed(0)
    weights = {name: 0.35 * torch.randn(shape) for name, shape in shapes.items()}
    if variant != "node":
        table = torch.zeros(20, boxes)
        for k in range(1, 20):
            angles = [(k - 1) / 10000 ** (m // 2 * 2 / boxes) for m in range(boxes)]
            table[k] = torch.tensor(
                [(math.cos if m % 2 else math.sin)(a) for m, a in enumerate(angles)]
            )
        weights["attn_encoder.attr_order_embeds"] = table
        weights["attn_encoder.node_embedding.weight"] = torch.randn(3, boxes)
    return weights


def nodes_and_edges(graph):
    """Nodes as (role, order, region), and edges as (sender, receiver, type)."""
    nodes, edges, objects = [], [], []
    for region, one in enumerate(graph.objects):
        objects.append(len(nodes))
        nodes.append((0, 0, region))
        for order in range(1, len(one.attributes) + 1):
            edges += [(objects[-1], len(nodes), 0), (len(nodes), objects[-1], 1)]
            nodes.append((1, order, region))
    for region, relation in enumerate(graph.relations, len(objects)):
        s, r, o = objects[relation.subject], len(nodes), objects[relation.object]
        edges += [(s, r, 2), (r, s, 3), (r, o, 4), (o, r, 5)]
        nodes.append((2, 0, region))
    return nodes, edges


def plain_logits(w, variant, graph, regions, image, tokens):
    """Their model on one example: the logits after each of `tokens`, in their numbering."""

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def mlp(name, *inputs):
        return linear(f"decoder.{name}.2", linear(f"decoder.{name}.0", torch.cat(inputs)).relu())

    def lstm(name, state, *inputs):
        weights = (
            w[f"decoder.{name}.{n}"] for n in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        h, c = torch.lstm_cell(torch.cat(inputs)[None], [s[None] for s in state], *weights)
        return h[0], c[0]

    nodes, edges = nodes_and_edges(graph)
    roles, orders, places = map(list, zip(*nodes, strict=True))
    x = regions[places]
    if variant != "node":
        role_vectors = w["attn_encoder.node_embedding.weight"][roles]
        x = x * (role_vectors + w["attn_encoder.attr_order_embeds"][orders])
    if variant.startswith("node"):
        x = linear("attn_encoder.ft_embed", x)
    else:
        if "attn_encoder.first_embedding.0.weight" in w:
            x = linear("attn_encoder.first_embedding.0", x).relu()
        for layer in ("attn_encoder.layers.0", "attn_encoder.layers.1"):
            total = x @ w[f"{layer}.loop_weight"]
            for j, i, kind in edges:
                alike = sum(edge[1:] == (i, kind) for edge in edges)
                total[i] += x[j] @ w[f"{layer}.weight"][kind] / alike
            x = total.relu()
    g = linear("mp_encoder.ft_embed", torch.cat([image, x.mean(0)]))

    flow = torch.zeros(len(x), len(x))
    for j in range(len(x)):
        receivers = [i for sender, i, kind in edges if sender == j and kind in (0, 1, 2, 4)] or [j]
        flow[receivers, j] = 1 / len(receivers)

    words, alpha, logits = w["decoder.embedding.we.weight"], torch.eye(len(x))[0], []
    attending = speaking = torch.zeros(WIDTH), torch.zeros(WIDTH)
    for token in tokens:
        ha, _ = attending = lstm("attn_lstm", attending, speaking[0], g, words[token])
        hidden = linear("decoder.attn_linear_context", x) + linear("decoder.attn.linear_query", ha)
        by_content = linear("decoder.attn.attn_w", hidden.tanh())[:, 0].softmax(0)
        if "flow" in variant:
            q = mlp("address_layer", ha, alpha @ x)
            by_flow = q[1:].softmax(0) @ torch.stack([alpha, flow @ alpha, flow @ flow @ alpha])
            alpha = q[0].sigmoid() * by_content + (1 - q[0].sigmoid()) * by_flow
        else:
            alpha = by_content
        hl, _ = speaking = lstm("lang_lstm", speaking, ha, alpha @ x)
        logits.append(words @ hl)
        if "memory" in variant:
            u = (mlp("sentinal_layer", hl).sigmoid() * alpha)[:, None]
            erase, add = torch.stack([mlp("memory_update_layer", hl, v) for v in x]).chunk(2, 1)
            x = x * (1 - u * erase.sigmoid()) + u * add
    return torch.stack(logits)


@pytest.fixture
def files(tmp_path):
    """Writes a checkpoint and its vocabulary as their code does, and gives the arguments."""

    def write(weights):
        modules = {}
        for name, value in weights.items():
            module, _, key = name.partition(".")
            modules.setdefault(module, {})[key] = value
        checkpoint, vocabulary = tmp_path / "epoch.9.th", tmp_path / "word2int.json"
        torch.save(modules, checkpoint, _use_new_zipfile_serialization=False)
        vocabulary.write_text(json.dumps({word: WORDS.index(word) for word in sorted(WORDS)}))
        return {"checkpoint": checkpoint, "vocabulary": vocabulary, "out": tmp_path / "new" / "run"}

    return write


@pytest.fixture
def run(files, data):
    return rlcap.import_checkpoint(**files(random_checkpoint()), data=data)


def assert_refused(arguments, data, message):
    with pytest.raises(rlcap.RlcapError, match=message):
        rlcap.import_checkpoint(**arguments, data=data)
    assert not arguments["out"].parent.exists()


@pytest.mark.parametrize(
    ("variant", "embed_first"),
    [("node", True), ("node.role", True), *((v, e) for v in GRAPH_VARIANTS for e in (True, False))],
)
def test_log_probabilities_are_those_of_the_equations(files, data, variant, embed_first):
    weights = random_checkpoint(variant, embed_first)
    opened = Run(rlcap.import_checkpoint(**files(weights), data=data))
    assert opened.max_length == (25 if embed_first else 15)
    captions = ["a circle", "a red zebra above a blue square", "blue", "a square above a circle"]
    actions = pad([[*opened.vocabulary.encode(text), opened.vocabulary.end] for text in captions])
    examples, graphs = torch.tensor([0, 5, 10, 15]), data.per_graph()
    with torch.no_grad():
        ours = opened.load_policy().score(graphs.batch(examples, CPU), torch.arange(4), actions)

    table = graphs.features.graphs
    for row, index, text in zip(ours, examples, captions, strict=True):
        image, _, graph, rows = table.entries[index]
        features = torch.tensor(table.features[rows]), torch.tensor(data.features.pooled[image])
        tokens = [WORDS.index(word) if word in WORDS else UNK for word in text.split()]
        logits = plain_logits(weights, variant, graph, *features, [BOS, *tokens])
        logits[:, [BOS, UNK]] = -torch.inf  # We never write these.
        for time, token in enumerate([*tokens, EOS]):
            if token != UNK:
                assert abs(row[time] - logits[time].log_softmax(0)[token]) < 1e-5


def test_an_imported_run_evaluates_fine_tunes_and_compares(run, data, tmp_path):
    best, last = (
        rlcap.evaluate(run, data=data, split="val", metrics="cider", checkpoint=which)
        for which in ("best", "last")
    )
    assert best.captions == last.captions
    trainer = rlcap.SCST(steps=2, batch_size=4)
    tuned = rlcap.train(data, init=run, out=tmp_path / "tuned", trainer=trainer)
    assert tuned.step == 2
    assert tuned.before["CIDEr"] == pytest.approx(best["CIDEr"])
    assert rlcap.compare(run, tuned.run, data=data).runs[0].updates == 0


def test_resume_is_refused_and_keeps_the_weights(run, data):
    best, last = map(Run(run).checkpoint_path, ("best", "last"))
    weights = best.read_bytes()
    for _ in range(2):  # Without its last checkpoint, any other run would begin again.
        with pytest.raises(rlcap.RlcapError, match=r"imported from .*epoch\.9\.th.*init="):
            rlcap.resume(run, data=data)
        last.unlink(missing_ok=True)
    assert best.read_bytes() == weights


def test_the_command_warns_of_our_own_encoder(files, data, cli, monkeypatch):
    encoded = replace(data, encoder={"name": "pixels"})
    monkeypatch.setattr("rlcap.data.store.make_scenes", lambda: encoded)
    checkpoint, vocabulary, _ = files(random_checkpoint()).values()
    options = "--vocabulary", vocabulary, "--data", data.source, "--out", "run"
    code, _, err = cli("import", checkpoint, *options)
    assert code == 0
    assert "Warning" in err
    assert "encoder pixels" in err
    assert cli("evaluate", "run", "--metrics", "cider")[0] == 0


def test_every_weight_is_needed(files, data):
    weights = random_checkpoint()
    for name in weights:
        rest = {key: value for key, value in weights.items() if key != name}
        assert_refused(files(rest), data, f"lacks {name}")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("decoder.fc.weight", torch.zeros(11, 8), "no place for: decoder.fc.weight"),
        ("attn_encoder.layers.3.weight", torch.zeros(6, 8, 8), "no place for"),
        ("decoder.lang_lstm.bias_hh", torch.zeros(1), r"bias_hh has the shape \[1\].*\[32\]"),
        ("decoder.embedding.we.weight", torch.zeros(12, 8), "12 words, but the vocabulary has 11"),
        ("decoder.embedding.we.weight", torch.zeros(11), "not that of a matrix"),
        ("mp_encoder.ft_embed.weight", torch.zeros(8, 2), r"has the shape \[8, 2\]"),
        ("mp_encoder.ft_embed.bias", torch.full((8,), torch.nan), "ft_embed.bias is not finite"),
        ("mp_encoder.ft_embed.bias", torch.zeros(8).long(), "not a plain tensor"),
        ("mp_encoder.ft_embed.bias", "text", "not a plain tensor"),
        ("attn_encoder.attr_order_embeds", torch.zeros(20, BOXES), "sines and cosines"),
    ],
)
def test_wrong_weights_are_refused(files, data, name, value, message):
    assert_refused(files(random_checkpoint() | {name: value}), data, message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        (json.dumps(WORDS), "no word2int.json"),
        ('{"<BOS>": 1, "<EOS>": 0, "<UNK>": 2}', "must have the entries"),
        ('{"<BOS>": 0, "<EOS>": 1, "<UNK>": 2, "a": 4}', "each number from 0 to 3 once"),
    ],
)
def test_wrong_vocabularies_are_refused(files, data, text, message):
    arguments = files(random_checkpoint())
    arguments["vocabulary"].write_text(text)
    assert_refused(arguments, data, message)


def test_a_pickle_does_not_run(files, data, tmp_path):
    mark = tmp_path / "it ran"

    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(mark),)

    arguments = files(random_checkpoint() | {"decoder.extra": Marker()})
    assert_refused(arguments, data, "never opened")
    assert not mark.exists()
    torch.load(arguments["checkpoint"], weights_only=False)
    assert mark.exists()


def test_other_files_are_refused(files, data):
    arguments = files(random_checkpoint())
    path = arguments["checkpoint"]
    for content in (path.read_bytes()[:-100], b"", b"<html>"):
        path.write_bytes(content)
        assert_refused(arguments, data, "not a whole PyTorch file")
    torch.save([torch.zeros(1)], path)
    assert_refused(arguments, data, "holds a list")
    path.unlink()
    assert_refused(arguments, data, "No such file")


def test_unfit_data_is_refused(files, data):
    assert_refused(files(random_checkpoint(pooled=7)), data, r"width 7 \(pooled\).* have 5")
    assert_refused(files(random_checkpoint(boxes=6)), data, r"width 6 \(boxes\).* have 12")
    assert_refused(files(random_checkpoint()), replace(data, load_graphs=None), "needs graphs")


def test_nothing_is_overwritten(run, files, data):
    with pytest.raises(rlcap.RlcapError, match="already exists"):
        rlcap.import_checkpoint(**files(random_checkpoint("node")), data=data)
    assert Run(run).policy_settings["flow"]


def test_a_failed_write_leaves_no_run(files, data, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr("rlcap.training.checkpoints.save_file", full_disk)
    arguments = files(random_checkpoint())
    with pytest.raises(rlcap.RlcapError, match="No space"):
        rlcap.import_checkpoint(**arguments, data=data)
    assert not any(arguments["out"].parent.iterdir())
