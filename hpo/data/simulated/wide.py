"""Simulated reviews and embeddings, for tests and benchmarks."""

from string import ascii_lowercase

import numpy as np
import pandas as pd

_VOCABULARY_SIZE = 300
_WORDS_PER_REVIEW = 12
_CLUSTERS_PER_LABEL = 3
_LATENT_DIMENSIONS = 32


def simulate_reviews(row_count: int, seed: int = 0) -> pd.DataFrame:
    """Return the columns `review`, `price`, `age` and `rating`.

    The rating is the sum of the words' effects, of an interaction of price and age with a similar
    variance, and of a little noise.
    """
    rng = np.random.default_rng(seed)
    letters = rng.choice(list(ascii_lowercase), (_VOCABULARY_SIZE, 5))
    vocabulary = np.array(["".join(word) for word in letters])
    frequencies = 1 / np.arange(5, _VOCABULARY_SIZE + 5)
    shape = row_count, _WORDS_PER_REVIEW
    words = rng.choice(_VOCABULARY_SIZE, shape, p=frequencies / frequencies.sum())
    text_effect = rng.normal(size=_VOCABULARY_SIZE)[words].sum(axis=1) / _WORDS_PER_REVIEW**0.5
    price, age = rng.uniform(-1, 1, (2, row_count))
    rating = text_effect + price + 2.5 * price * age + rng.normal(0, 0.2, row_count)
    reviews = [" ".join(review) for review in vocabulary[words]]
    return pd.DataFrame(
        {"review": reviews, "price": 500 + 400 * price, "age": 5 + 4 * age, "rating": rating}
    )


def simulate_embeddings(
    row_count: int, dimensions: int, label_count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, dimensions) float32 vectors of unit length, and their (rows,) labels.

    Each label has a few overlapping clusters in a subspace, and every dimension has noise.
    """
    rng = np.random.default_rng(seed)
    labels = rng.integers(label_count, size=row_count)
    centers = rng.normal(size=(label_count, 1, _LATENT_DIMENSIONS))
    centers = centers + rng.normal(size=(label_count, _CLUSTERS_PER_LABEL, _LATENT_DIMENSIONS))
    latent = centers[labels, rng.integers(_CLUSTERS_PER_LABEL, size=row_count)]
    latent += rng.normal(0, 1.4, latent.shape)
    projection = rng.normal(0, _LATENT_DIMENSIONS**-0.5, (_LATENT_DIMENSIONS, dimensions))
    vectors = latent.astype(np.float32) @ projection.astype(np.float32)
    vectors += rng.standard_normal(vectors.shape, np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors, np.strings.add("class_", labels.astype(str))
