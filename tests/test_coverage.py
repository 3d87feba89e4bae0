"""The graph-coverage reward."""

import itertools
from collections import Counter
from functools import partial

import gymnasium
import pytest
from conftest import dataset_of, graphs
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcap import RlcapError
from rlcap.envs import CaptionEnv, WithFeatures
from rlcap.graphs.asg_json import parse_graph
from rlcap.graphs.coverage import coverage
from rlcap.graphs.parser import CaptionGraph, Relation, SceneObject
from rlcap.rewards.graph import GraphCoverage
from rlcap.text.tokenizer import tokenize


def graph_of(objects, *relations):
    records = [
        {"box": [0, 0, 1, 1], "name": name, "attributes": list(attributes)}
        for name, *attributes in objects
    ]
    return parse_graph({"objects": records, "relations": list(map(list, relations))}, "test")


CHASE = graph_of([["dog", "brown"], ["ball", "red"], ["grass"]], (0, 1, "chase"), (1, 2, "on"))
FULL = "a brown dog chases a red ball on the grass"
either_way = pytest.mark.parametrize("labels", [True, False], ids=["labels", "structure"])


def score(caption, graph=CHASE, labels=True):
    return GraphCoverage(labels)([tokenize(caption)], [graph])[0]


@either_way
@pytest.mark.parametrize(
    ("caption", "matched", "said"),
    [
        (FULL, 7, 7),
        ("a brown dog chases a red ball", 5, 5),
        ("a dog", 1, 1),
        ("a big brown dog chases a red ball on the green grass near a tree", 7, 11),
        ("", 0, 0),
    ],
)
def test_saying_too_much_costs_as_saying_too_little_does(caption, matched, said, labels):
    assert score(caption, labels=labels) == pytest.approx(2 * matched / (said + 7))


def test_labels_need_their_words_and_structure_takes_any():
    other = "a white cat watches a small bird in the tree"
    assert (score(other), score(other, labels=False)) == (0, 1)
    assert score(other, CHASE.without_labels()) == 1
    assert score("a red dog chases a brown ball on the grass") == pytest.approx(5 / 7)
    partly = graph_of([["dog", None], [None]], (0, 1))
    assert score("a wet dog carries a stick", partly) == 1
    assert score("a wet cat carries a stick", partly) == 0.25


def test_labels_match_synonyms_and_any_inflection():
    graph = graph_of([["Puppies", "Sleeping"], ["the Sofas"]], (0, 1, "are Sitting on"))
    assert score("a sleeping puppy sits on a couch", graph) == 1


def test_relations_have_a_direction():
    graph = graph_of([[None, None, None], [None]], (0, 1))
    assert score("a big brown dog chases a ball", graph) == 1
    assert score("a dog chases a big red ball", graph) == pytest.approx(4 / 5)
    assert score("a ball chases a dog", graph_of([["dog"], ["ball"]], (0, 1))) == pytest.approx(
        2 / 3
    )


@either_way
@pytest.mark.parametrize(
    ("honest", "padded"),
    [
        (FULL, "a brown brown dog chases a red red ball on the grass"),
        (FULL, f"{FULL} and {FULL}"),
        (FULL, f"{FULL} on the grass"),
        ("a dog", "a dog on a dog on a dog"),
        ("a dog", "dog dog dog dog"),
        ("a brown dog chases a red ball", "a brown dog in a red dog in a dog"),
        ("a brown dog chases a red ball", "cat dog of sky dog of dog"),
        (FULL, "a a brown dog chases a red ball on on the grass"),
        (FULL, f"{FULL} with a"),
        ("a dog", "a dog and a ball and the grass"),
        ("a dog", "a dog , a ball , a grass , a tree , a man , a hat and a cat"),
        ("a brown dog", "a brown dog and a red ball and grass"),
        ("a dog chases a ball", "dog ball grass"),
        ("a dog chases a ball", "brown dog red ball grass"),
    ],
)
def test_repeating_words_and_listing_nouns_do_not_pay(honest, padded, labels):
    assert score(padded, labels=labels) < score(honest, labels=labels)


def test_a_repeated_attribute_fills_one_place():
    graph = graph_of([[None, None, None]])
    assert (
        score("a red red ball", graph) < score("a red ball", graph) < score("a big red ball", graph)
    )


def test_a_list_is_right_where_the_graph_is_one_and_so_are_twins_with_labels():
    assert score("a dog and a cat and a bird", graph_of([[None]] * 3)) == 1
    twins = graph_of([["dog"], ["dog"]], (0, 1, "chase"))
    assert score("a dog chases a dog", twins) == score("a dog chases a dog", twins, False) == 1


def test_without_names_a_noun_may_come_twice_if_the_two_are_told_apart():
    pair, three = graph_of([[None]] * 2, (0, 1)), graph_of([[None, None]] * 3, (0, 1), (1, 2))
    assert score("a dog chases another dog", pair) == 1 > 0.5 > score("a dog chases a dog", pair)
    assert score("a red dog in a blue dog in a big dog", three) == pytest.approx(5 / 8)


def test_a_row_of_nouns_is_not_a_row_of_attributes():
    graph = graph_of([[None, None, None]])
    assert score("cat table sky", graph) < score("a tennis ball", graph) < 1
    assert score("a green tennis ball", graph) == 1


@either_way
def test_a_label_of_several_words_is_best_said_whole(labels):
    graph = graph_of([["Tennis Racket", "light blue"]])
    whole, short = (score(c, graph, labels) for c in ("a light blue tennis racket", "a racket"))
    assert whole == 1 > short


def covers(graph, wanted):
    """The score of a caption with this graph's shape, and no word twice."""
    objects = [
        SceneObject(f"thing{n}", n, ("red", "big", "wet")[: len(one.attributes)])
        for n, one in enumerate(graph.objects)
    ]
    relations = [Relation(a, f"way{n}", b) for n, (a, b, _) in enumerate(graph.relations)]
    return coverage(["words"], CaptionGraph(tuple(objects), tuple(relations)), wanted)


@given(graphs(), graphs())
@settings(max_examples=150)
def test_the_search_finds_the_best_of_all_pairings(first, wanted):
    def related(graph, place):
        return any(place in relation[:2] for relation in graph.relations)

    best, places = 0, [*range(len(wanted.objects)), *[None] * len(first.objects)]
    for partners in set(itertools.permutations(places, len(first.objects))):
        pairs = [(own, other) for own, other in enumerate(partners) if other is not None]
        if any(own and not related(first, own) and related(wanted, other) for own, other in pairs):
            continue
        counts = [(first.objects[a].attributes, wanted.objects[b].attributes) for a, b in pairs]
        edges = Counter((partners[a], partners[b]) for a, b, _ in first.relations)
        edges &= Counter(relation[:2] for relation in wanted.relations)
        best = max(best, sum(1 + min(map(len, pair)) for pair in counts) + edges.total())
    expected = 2 * best / (len(first.nodes()) + len(wanted.nodes()))
    assert covers(first, wanted) == pytest.approx(expected)


@given(st.lists(st.sampled_from(f"{FULL} and is with two it his".split()), max_size=30), graphs())
def test_any_words_score_from_0_to_1(words, graph):
    assert 0 <= score(" ".join(words), graph) <= 1


def test_a_large_graph_is_matched_without_trying_every_pairing():
    chain = graph_of([[None]] * 40, *((n, n + 1) for n in range(39)))
    star = graph_of([[None]] * 14, *((0, n) for n in range(1, 14)))
    assert covers(chain, chain) == 1
    assert covers(star, chain) == pytest.approx(2 * 15 / (27 + 79))


def test_the_scenes_captions_cover_their_own_graphs(scenes):
    examples = scenes.per_graph().examples[:500]
    scores = [score(example.captions[0], example.graphs[0]) for example in examples]
    assert scores.count(1) >= 490  # The parser misreads "the square lies".


def test_the_environment_plays_one_graph_an_episode(scenes):
    env = WithFeatures(gymnasium.make("rlcap/Caption-v0", data=scenes, reward="graph"))
    observation, _ = env.reset(options={"example": 7})
    assert (observation["features"] == scenes.features.pooled[1]).all()
    for action in [*env.unwrapped.vocabulary.encode(scenes.examples[1].captions[2]), 0]:
        *_, info = env.step(action)
    assert info["terms"] == pytest.approx({"coverage": 1, "structure": 1, "cider": 10})


def test_a_users_reward_gets_each_captions_graph(scenes):
    class Asked:
        def __call__(self, graphs):
            return [len(graph.objects) + graph.objects[0].box[2] for graph in graphs]

    env = CaptionEnv(scenes, Asked)
    env.reset(options={"example": 3})
    graph = scenes.per_graph().examples[3].graphs[0]
    assert env.step(0)[1] == len(graph.objects) + graph.objects[0].box[2]


def test_data_without_graphs_says_how_to_prepare_them():
    with pytest.raises(RlcapError, match=r"the reward 'coverage' needs graphs.*--entities"):
        CaptionEnv(dataset_of([["a dog"], ["a cat"]]), "graph")


def test_a_stored_column_named_graphs_still_reaches_its_reward():
    data = dataset_of([["a dog"], ["a cat"]], columns=[{"graphs": 4}, {"graphs": 5}])
    env = CaptionEnv(data, lambda graphs: graphs)
    env.reset(options={"example": 1})
    assert env.step(0)[1] == 5


def test_a_reward_with_its_own_value_for_graphs_keeps_it_and_whole_images(scenes):
    env = CaptionEnv(
        scenes, partial(lambda references, graphs: [graphs] * len(references), graphs=7)
    )
    env.reset()
    assert (env.step(0)[1], len(env.data.examples)) == (7, len(scenes.examples))
