"""ASG2Caption against a slow, node-by-node reading of its equations."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from conftest import CPU, graphs, pad
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap import RlcapError
from rlcap.data.features import Batch, Features
from rlcap.data.graph_table import GraphTable, index_graphs
from rlcap.decoding.attention import trace_attention
from rlcap.decoding.beam import beam_search
from rlcap.graphs.asg import Graph, GraphObject, GraphRelation
from rlcap.policies.asg2caption import ASG2Caption
from rlcap.text.vocabulary import WordVocabulary

VOCABULARY = WordVocabulary("a dog chases ball".split())
WIDTH, BOX_WIDTH = 6, 5
CHASE = Graph(
    (
        GraphObject((0, 0, 4, 5), ("big", "brown"), "dog"),
        GraphObject((5, 2, 9, 9), ("red",), "ball"),
        GraphObject((1, 1, 3, 3), (), "tail"),
        GraphObject((0, 6, 10, 10), (), "grass"),
    ),
    (GraphRelation(0, 1, "chase"), GraphRelation(0, 2, "have"), GraphRelation(2, 1, "near")),
    (10, 10),
)
LONE = Graph((GraphObject((2, 2, 8, 8)),), size=(10, 10))
ABLATIONS = {
    "full": {},
    "as released": {"geometry": False, "normalize": False},
    "no roles": {"roles": False},
    "no convolution": {"graph_layers": 0},
    "no projection": {"project": False},
    "no content": {"content": False},
    "no flow": {"flow": False},
    "no update": {"update": False},
}


def make_policy(**settings):
    torch.manual_seed(0)
    sizes = {"pooled": 3, "boxes": BOX_WIDTH}
    policy = ASG2Caption(VOCABULARY, sizes, WIDTH, **settings).double().eval()
    for tensor in policy.state_dict().values():  # No scale of 1 or bias of 0 hides a mistake.
        tensor += 0.2 * torch.randn(tensor.shape)
    return policy


def box_vector(box):
    return np.sin(np.arange(1, BOX_WIDTH + 1) * np.dot(box, [3, 5, 7, 11]))


def image_vector(graph):
    return np.cos(np.arange(1, 4) * sum(graph.objects[0].box))


def batch_of(*graphs):
    entries, regions = index_graphs([graph] for graph in graphs)
    table = GraphTable(entries, np.array([box_vector(box) for own in regions for box in own]))
    features = Features(np.array([image_vector(graph) for graph in graphs]), graphs=table)
    return Batch(features, torch.arange(len(graphs)), CPU)


def read_graph(graph):
    """Nodes as (role, order, box), edges as (sender, receiver, kind), and the flow's edges."""
    nodes, edges, flow, places = [], [], [], []
    for box, attributes, _ in graph.objects:
        places.append(owner := len(nodes))
        nodes.append((0, 0, np.array(box) / 10))
        for order in range(1, len(attributes) + 1):
            edges += [(owner, len(nodes), 0), (len(nodes), owner, 1)]
            flow += [(owner, len(nodes)), (len(nodes), owner)]
            nodes.append((1, order, np.array(box) / 10))
    for subject, target, _ in graph.relations:
        s, r, o = places[subject], len(nodes), places[target]
        edges += [(s, r, 2), (r, s, 3), (r, o, 4), (o, r, 5)]
        flow += [(s, r), (r, o)]
        corners = np.stack([nodes[s][2], nodes[o][2]])
        nodes.append((2, 0, np.concatenate([corners.min(0)[:2], corners.max(0)[2:]])))
    flow += [(i, i) for i in range(len(nodes)) if i not in {sender for sender, _ in flow}]
    return nodes, edges, flow


def slow_encoder(policy, graph):
    encoder, (nodes, edges, _), xs = policy.encoder, read_graph(graph), []
    for role, order, box in nodes:
        x = (torch.tensor(box_vector(box)) - encoder.standardize.mean) * encoder.standardize.scale
        if encoder.geometry:
            x = x + encoder.geometry(4 * torch.tensor([*box, *(box[2:] - box[:2])]) - 2)
        if encoder.roles is not None:
            waves = [
                (math.cos if m % 2 else math.sin)((order - 1) / 10_000 ** ((m - m % 2) / BOX_WIDTH))
                for m in range(BOX_WIDTH)
            ]
            x = x * (encoder.roles[role] + torch.tensor(waves, dtype=x.dtype) * (order > 0))
        if encoder.project:
            x = encoder.project(x).relu() if encoder.layers else encoder.project(x)
        xs.append(x)
    for layer in encoder.layers:
        totals = [x @ layer.weight[0] for x in xs]
        for i in range(len(xs)):
            for kind in range(6):
                senders = [s for s, receiver, k in edges if (receiver, k) == (i, kind)]
                for sender in senders:
                    totals[i] = totals[i] + xs[sender] @ layer.weight[1 + kind] / len(senders)
        xs = [total.relu() for total in totals]
    return [policy.node_norm(x) for x in xs]


def slow_decoder(policy, graph, actions):
    """Each action's log-probability, and the attention that went with it."""
    xs, flow = slow_encoder(policy, graph), read_graph(graph)[2]
    image = policy.standardize(torch.tensor(image_vector(graph)))
    g = policy.overview(torch.cat([image, sum(xs) / len(xs)]))

    def lstm(inputs, state, weight, recurrent, bias):
        return torch.lstm_cell(torch.cat(inputs)[None], state, weight, recurrent, bias, 0 * bias)

    def hop(alpha):
        out = [sum(sender == i for sender, _ in flow) for i in range(len(xs))]
        moved = [
            sum((alpha[s] / out[s] for s, r in flow if r == i), 0 * alpha[0])
            for i in range(len(xs))
        ]
        return torch.stack(moved)

    attending = speaking = (torch.zeros(1, WIDTH).double(),) * 2
    alpha, token, steps = torch.eye(len(xs)).double()[0], VOCABULARY.start, []
    from_language, recurrent = policy.attention_lstm.weight.split(WIDTH, 1)
    weight = torch.cat([from_language, policy.from_overview.weight, policy.from_word.weight], 1)
    for action in actions:
        word = policy.head.weight[:, token] * policy.word_scale
        inputs = [speaking[0][0], g, word]
        attending = lstm(inputs, attending, weight, recurrent, policy.from_overview.bias)
        ha = attending[0][0]
        if content := policy.content:
            scores = [content.score((content.key(x) + content.query(ha)).tanh()) for x in xs]
            by_content = torch.cat(scores).softmax(0)
        if policy.flow_gates:
            q = policy.flow_gates(torch.cat([ha, alpha @ torch.stack(xs)]))
            beta, s = q[0].sigmoid(), q[1:].softmax(0)
            by_flow = s[0] * alpha + s[1] * hop(alpha) + s[2] * hop(hop(alpha))
            alpha = beta * by_content + (1 - beta) * by_flow if content else by_flow
        else:
            alpha = by_content
        language = *policy.language_lstm.weight.split(2 * WIDTH, 1), policy.language_lstm.bias
        speaking = lstm([ha, alpha @ torch.stack(xs)], speaking, *language)
        hl = speaking[0][0]
        logits = policy.output(hl) @ policy.head.weight + policy.head.bias + policy.head.ban
        steps.append((logits.log_softmax(0)[action], alpha))
        if update := policy.update:
            for i, x in enumerate(xs):
                u = update.sentinel(hl).sigmoid() * alpha[i]
                inner = (update.from_hidden(hl) + update.from_node(x)).relu()
                xs[i] = x * (1 - u * update.erase(inner).sigmoid()) + u * update.add(inner)
        token = action
    return [torch.stack(part) for part in zip(*steps, strict=True)]


@given(st.lists(graphs(), min_size=1, max_size=3))
@settings(max_examples=25)
def test_the_encoder_and_a_step_follow_the_equations_for_any_graphs(some):
    policy, batch = make_policy(), batch_of(*some)
    slow = torch.stack([x for graph in some for x in slow_encoder(policy, graph)])
    torch.testing.assert_close(policy.encode(batch).nodes, slow)
    scores = policy.score(batch, torch.arange(len(some)), torch.tensor([[4, 5]] * len(some)))
    expected = torch.stack([slow_decoder(policy, graph, [4, 5])[0] for graph in some])
    torch.testing.assert_close(scores, expected)


@pytest.mark.parametrize("ablation", ABLATIONS)
def test_whole_captions_and_their_gradients_follow_the_equations(ablation):
    policy, some = make_policy(**ABLATIONS[ablation]), [LONE, CHASE]
    rows = [(0, [3, 0]), (1, [3, 4, 5, 3, 6, 0]), (1, [3, 4, 0]), (1, [6, 6, 6])]
    owners, actions = torch.tensor([row[0] for row in rows]), pad([row[1] for row in rows])
    tuned = policy.score(batch_of(*some), owners, actions)
    slow = torch.cat([slow_decoder(policy, some[owner], own)[0] for owner, own in rows])
    torch.testing.assert_close(tuned[actions >= 0], slow)
    weights = list(policy.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), weights) for x in (tuned, slow)))


@given(graphs(), st.lists(graphs(), max_size=2), st.lists(graphs(), min_size=1, max_size=2))
@settings(max_examples=20)
@torch.no_grad()
def test_padding_and_batch_mates_change_no_result(graph, before, after):
    policy, place = make_policy(), len(before)
    alone, among = batch_of(graph), batch_of(*before, graph, *after)
    actions = torch.tensor([[3, 4, 5, 0]])
    torch.testing.assert_close(
        policy.score(among, torch.tensor([place]), actions),
        policy.score(alone, torch.tensor([0]), actions),
    )
    assert beam_search(policy, among, 5, 3)[0][place].equal(beam_search(policy, alone, 5, 3)[0][0])


def test_no_node_of_a_large_graph_is_dropped():
    objects = tuple(GraphObject((0, 0, 1 + n / 5, 9), (None,) * (n % 3)) for n in range(40))
    relations = tuple(GraphRelation(n, n + 1) for n in range(39))
    large = Graph((*objects, GraphObject((1, 1, 2, 2), (None,) * 25)), relations, (10, 10))
    policy = make_policy()
    tuned = policy.score(batch_of(LONE, large), torch.tensor([1]), torch.tensor([[3, 4]]))
    torch.testing.assert_close(tuned[0], slow_decoder(policy, large, [3, 4])[0])


def test_no_label_reaches_the_model():
    labelled, bare = batch_of(CHASE).graphs, batch_of(CHASE.without_labels()).graphs
    assert all(isinstance(part, torch.Tensor) for part in dataclasses.astuple(labelled))
    torch.testing.assert_close(vars(labelled), vars(bare), rtol=0, atol=0)


def test_a_trace_names_the_node_with_the_most_attention_at_each_word():
    policy, actions = make_policy(), [3, 4, 5, 3, 6]
    policy.flow_gates[2].bias.data[2] += 4  # So that the attention moves on.
    traces = trace_attention(policy, batch_of(LONE, CHASE, LONE), pad([[0], [*actions, 0], [4]]))
    nodes = slow_decoder(policy, CHASE, actions)[1].argmax(1).tolist()
    assert len(set(nodes)) > 1
    assert traces == [
        [],
        list(zip("a dog chases a ball".split(), nodes, strict=True)),
        [("dog", 0)],
    ]


def test_bfloat16_stays_close():
    policy, batch = make_policy().float(), batch_of(CHASE, LONE)
    table = dataclasses.replace(
        batch.features.graphs, features=batch.features.graphs.features.astype("f")
    )
    batch = Batch(Features(batch.features.pooled.astype("f"), graphs=table), batch.indices, CPU)
    arguments = batch, torch.arange(2), torch.tensor([[3, 4, 0], [5, 6, 0]])
    with torch.autocast("cpu", torch.bfloat16):
        rough = policy.score(*arguments)
    rough.sum().backward()
    torch.testing.assert_close(rough, policy.score(*arguments), atol=0.1, rtol=0)
    assert all(weight.grad.isfinite().all() for weight in policy.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"content": False, "flow": False}, "leave no attention"),
        ({"project": False, "graph_layers": 0}, "needs at least 1"),
        ({"graph_layers": -1}, "policy.graph_layers must be"),
    ],
)
def test_parts_that_cannot_go_together_are_refused(settings, message):
    with pytest.raises(RlcapError, match=message):
        make_policy(**settings)
