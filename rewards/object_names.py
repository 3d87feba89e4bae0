"""Finding the objects that a caption names. The table for COCO's classes is model-written."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache

from rlcap.errors import RlcapError
from rlcap.text.tokenizer import tokenize

VERSION = "rlcap-1"
"""Goes into signatures. Raise it when a change here moves any score."""

_TABLE = """
person: people, human, man, woman, boy, girl, child, kid, baby, toddler, infant, teenager, teen,
  adult, lady, guy, gentleman, male, female, mother, father, mom, dad, parent, son, daughter,
  brother, sister, grandmother, grandfather, bride, groom, player, batter, catcher, umpire,
  referee, athlete, skier, snowboarder, skateboarder, skater, surfer, rider, cyclist, bicyclist,
  biker, motorcyclist, jockey, cowboy, driver, pilot, passenger, pedestrian, traveler, tourist,
  spectator, shopper, customer, vendor, worker, chef, baker, waiter, waitress, student, teacher,
  doctor, farmer, soldier, officer, policeman, cop, fireman, firefighter, businessman
bicycle: bike, tricycle, unicycle
car: automobile, sedan, taxi, taxicab, cab, suv, van, minivan, jeep, limousine, limo, hatchback
motorcycle: motorbike, motor bike, motor cycle, dirt bike, moped, scooter
airplane: plane, aeroplane, air plane, aircraft, airliner, jet, jetliner, biplane, seaplane,
  jet plane, jet airplane, jet airliner
bus: minibus, schoolbus
train: locomotive, tram, streetcar, trolley, caboose, train car, subway car, rail car, cable car
truck: pickup, pickup truck, lorry, firetruck, fire engine
boat: ship, sailboat, motorboat, speedboat, rowboat, tugboat, yacht, canoe, kayak, ferry, barge
traffic light: traffic signal, stop light, stoplight, street light, streetlight
fire hydrant: hydrant
stop sign:
parking meter:
bench: pew
bird: duck, duckling, goose, swan, pigeon, seagull, gull, parrot, parakeet, owl, eagle, hawk,
  crow, sparrow, finch, robin, heron, egret, pelican, flamingo, ostrich, peacock, penguin,
  hummingbird, rooster, hen
cat: kitten, kitty, tabby, tabby cat, kitty cat, feline
dog: puppy, pup, puppy dog, doggy, doggie, canine, hound, terrier, poodle, bulldog, bull dog,
  beagle, collie, labrador, retriever, husky, pug, chihuahua, dachshund, greyhound, spaniel,
  corgi, rottweiler, pit bull, pitbull, german shepherd, sheepdog, sheep dog
horse: pony, foal, colt, stallion, mare, racehorse
sheep: lamb, ram, ewe
cow: cattle, bull, calf, ox, oxen, heifer
elephant: elephant calf
bear: panda, panda bear, grizzly, grizzly bear
zebra: zebra foal
giraffe: giraffe calf
backpack: back pack, knapsack, rucksack, book bag
umbrella: parasol
handbag: hand bag, purse
tie: necktie, bowtie
suitcase: suit case, luggage, baggage, briefcase
frisbee: flying disc
skis: ski
snowboard: snow board
sports ball: ball
kite:
baseball bat: bat
baseball glove: mitt, catcher 's mitt, catchers mitt
skateboard: skate board
surfboard: surf board, boogie board
tennis racket: racket, racquet
bottle:
wine glass: wineglass, goblet
cup: mug, teacup
fork:
knife: pocketknife
spoon:
bowl:
banana:
apple:
sandwich: burger, hamburger, cheeseburger, sub, sub sandwich, panini
orange: tangerine
broccoli:
carrot:
hot dog: hotdog, chili dog, corn dog
pizza:
donut: doughnut
cake: cupcake, cup cake, cheesecake
chair: armchair, highchair, stool, recliner
couch: sofa, loveseat, love seat, futon
potted plant: houseplant, house plant, pot plant
bed:
dining table: table, desk
toilet: toilet bowl, urinal, commode
tv: television, monitor, computer monitor, tv monitor
laptop: computer, laptop computer, notebook computer, lap top, netbook, macbook
mouse: computer mouse
remote: remote control, controller
keyboard: computer keyboard
cell phone: phone, cellphone, smartphone, iphone, telephone
microwave: microwave oven
oven: stove, stovetop, stove top oven, toaster oven
toaster:
sink:
refrigerator: fridge, freezer
book: novel, textbook
clock:
vase:
scissors: shears
teddy bear: teddy, teddybear, stuffed bear, toy bear
hair drier: hair dryer, hairdryer, blow dryer
toothbrush: tooth brush
"""
COCO = {
    label: re.findall(r"[^,\s][^,]*", names)
    for label, _, names in (row.partition(":") for row in _TABLE.replace("\n ", "").split("\n"))
    if label
}

# Phrases that hold the name of an object without speaking of one.
_NO_OBJECT = (
    "train track, train station, train platform, bus stop, bus station, ski slope, ski lift, "
    "ski resort, ski pole, jet ski, bike lane, bike rack, toilet paper, mouse pad, ball park, "
    "ball game, ball cap, at bat, to bat, truck bed, flower bed, bed room, computer room, "
    "dvd player, cd player, record player"
).split(", ")
# Before another object, these describe it: a baby elephant, a passenger train.
_DESCRIBING = frozenset("baby adult mother male female passenger".split())
_COLOURS = frozenset("black white grey gray brown red yellow green blue purple pink".split())
_BEFORE_COLOUR = _COLOURS | {"is", "are", "in", "wearing", "bright", "painted"}
_AFTER_FRUIT = frozenset(
    "and or on in with next near beside by at is are that sits sitting cut sliced "
    "slice slices half halves wedge wedges peel".split()
)
_PUNCTUATION, _JOINERS = re.compile("[,;:.!?]"), re.compile("[-_/]")


class ObjectNames:
    """Knows each label by its own name and its synonyms, in the singular and the plural."""

    def __init__(self, labels: Collection[str], synonyms: Mapping[str, Collection[str]]) -> None:
        # Later entries win. COCO's other classes stay as no object, so a hot dog is never a dog.
        names: dict[str, str | None] = dict.fromkeys(_NO_OBJECT)
        for label, others in COCO.items():
            names |= dict.fromkeys([label, *others], label if label in labels else None)
        own = {label: label for label in sorted(labels)}
        for label, given in synonyms.items():
            for name in sorted(given):
                if own.setdefault(name, label) != label:
                    raise RlcapError(f"{name!r} cannot name both {own[name]!r} and {label!r}")
        self._phrases: dict[tuple[str, ...], str | None] = {}
        for layer in (names, own):
            exact = {_words(name): label for name, label in layer.items()}
            self._phrases |= {p: label for words, label in exact.items() for p in _plurals(words)}
            self._phrases |= exact
        self._longest = max(map(len, self._phrases))
        self._first_words = {word for phrase in self._phrases for word in phrase[:1]}

    def __call__(self, caption: str) -> list[str]:
        """The label of each mention, in order. No name reaches across punctuation."""
        clauses = filter(None, _PUNCTUATION.split(caption))
        return [label for clause in clauses for label in self._mentions(_words(clause))]

    def _mentions(self, words: tuple[str, ...]) -> Iterator[str]:
        end = 0
        for start, word in enumerate(words):
            if start < end or word not in self._first_words:
                continue
            label, end = self._match(words, start)
            if end == start + 1 and (
                (word in _DESCRIBING and self._match(words, end)[0])
                or (word == "orange" and _is_colour(words[:start], words[end:]))
            ):
                label = None
            if label:
                yield label

    def _match(self, words: tuple[str, ...], start: int) -> tuple[str | None, int]:
        """The label of the longest name that begins at `start`, and where that name ends."""
        for end in range(min(start + self._longest, len(words)), start, -1):
            if words[start:end] in self._phrases:
                return self._phrases[words[start:end]], end
        return None, start + 1


@lru_cache(maxsize=1 << 14)
def coco_kinds(name: str) -> list[str]:
    """The COCO classes that a name speaks of."""
    return _coco_names()(name)


@cache
def _coco_names() -> ObjectNames:
    return ObjectNames(COCO, {})


def _words(text: str) -> tuple[str, ...]:
    return tuple(tokenize(_JOINERS.sub(" ", text)))


def _plurals(words: tuple[str, ...]) -> list[tuple[str, ...]]:
    from lemminflect import getInflection

    return [(*words[:-1], form) for last in words[-1:] for form in getInflection(last, "NNS")]


def _is_colour(before: tuple[str, ...], after: tuple[str, ...]) -> bool:
    """Whether "orange" is, between these words: "an orange cat", "black and orange"."""
    previous = [word for word in before[-2:] if word != "and"][-1:]
    following = [word for word in after[:2] if word != "and"][:1]
    return (
        bool(after and after[0] not in _AFTER_FRUIT)
        or not _BEFORE_COLOUR.isdisjoint(previous)
        or not _COLOURS.isdisjoint(following)
    )
