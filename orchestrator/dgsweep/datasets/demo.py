"""A seeded generator of synthetic reviews, on which the methods really differ."""

from collections.abc import Iterator

import numpy as np

from dgsweep.datasets.corpus import Review

_TOPICS = {
    "books": "novel chapter author plot page reader edition story character ending",
    "dvd": "film scene actor director disc script sequel camera soundtrack cast",
    "electronics": "battery screen cable charger speaker button signal adapter device remote",
    "kitchen": "pan blade lid kettle oven handle bowl blender toaster knife",
}
_FILLER = "the a this it is was and but very so my for with i have had after really just one"
_NEGATIVE = (
    "awful bad boring broken cheap clumsy defective disappointing dreadful dull faulty flimsy"
    " frustrating horrible junk lousy mediocre overpriced poor regret returned shoddy terrible"
    " unreliable useless waste weak worst"
)
_POSITIVE = (
    "amazing best brilliant charming delightful dependable enjoyable excellent fantastic favourite"
    " fine flawless good great handy impressive love lovely outstanding perfect pleased recommend"
    " reliable solid splendid sturdy superb wonderful"
)
# Praise in some domains and blame in others: an "unpredictable" plot, or toaster.
_FLIPPING = "unpredictable heavy long loud small hot quiet simple slow light dark complex"

_LABEL_NOISE = 0.05
_OFF_MESSAGE = 0.15


def demo_domains(count: int) -> tuple[str, ...]:
    return (*_TOPICS, *(f"shop{number}" for number in range(len(_TOPICS) + 1, count + 1)))[:count]


def demo_reviews(domains: int, reviews: int, classes: int) -> Iterator[Review]:
    names = ["negative", "positive"] if classes == 2 else [f"class{n:02}" for n in range(classes)]
    shared = [_NEGATIVE.split(), _POSITIVE.split()]
    shared += [[f"cue{label}x{n}" for n in range(len(shared[0]))] for label in range(2, classes)]
    for number, domain in enumerate(demo_domains(domains)):
        rng = np.random.default_rng([2027, number])
        topics = _TOPICS.get(domain, " ".join(f"{domain}item{n}" for n in range(10)))
        neutral = np.array([*_FILLER.split(), *topics.split()])
        flipping = np.resize(rng.permutation(_FLIPPING.split()), (classes, 6))
        # Each domain favours its own few of the shared words, so more domains teach more of them.
        favour = rng.dirichlet(np.full(len(shared[0]), 0.4))
        for row in range(reviews):
            label = row % classes
            cues = np.where(rng.random(3) < _OFF_MESSAGE, rng.integers(classes, size=3), label)
            picks = rng.choice(len(favour), size=3, p=favour)
            words = [shared[cue][pick] for cue, pick in zip(cues, picks, strict=True)]
            words += [*rng.choice(flipping[label], rng.integers(2))]
            words += [*rng.choice(neutral, rng.integers(5, 13))]
            if rng.random() < _LABEL_NOISE:
                label = (label + int(rng.integers(1, classes))) % classes
            yield Review(domain, names[label], " ".join(rng.permutation(words)))
