"""Count the word and character n-grams of texts.

A term is identified by its hash, so the counts of a text depend on no other text, and all folds
share them. Which terms a fold uses, and their weights, are fitted in `encoders`.
"""

import numpy as np
import scipy

from hpo.data.blocks import UNSPACED_SCRIPTS
from hpo.models.wide.matrices import Matrix, join_columns, select_columns

HASH_COUNT = 1 << 29  # for each of the two kinds of n-gram
WORD_NGRAM_RANGE = (1, 2)
CHARACTER_NGRAM_RANGE = (2, 5)
# Character n-grams are many times as numerous as words, and add little to a long text.
MAX_CHARACTER_NGRAM_LENGTH = 1000
# A word, or any other single character: a symbol, or one of a script without spaces.
TOKEN_PATTERN = rf"[^\W{UNSPACED_SCRIPTS}]+|\S"


def count_ngrams(texts: np.ndarray) -> Matrix:
    """Return (texts, 2 × HASH_COUNT) counts: of word n-grams, and then of character n-grams."""
    words = _hash_terms(list(texts), ngram_range=WORD_NGRAM_RANGE, token_pattern=TOKEN_PATTERN)
    return join_columns([words, _count_character_ngrams(texts)])


def _count_character_ngrams(texts: np.ndarray) -> Matrix:
    """An n-gram lies within one word, so each distinct word is analyzed only once."""
    from sklearn.feature_extraction.text import CountVectorizer

    prefixes = [text[:MAX_CHARACTER_NGRAM_LENGTH] for text in texts]
    if not any(map(str.split, prefixes)):
        return scipy.sparse.csr_array((len(texts), HASH_COUNT), dtype=np.float32)
    vectorizer = CountVectorizer(tokenizer=str.split, token_pattern=None, dtype=np.float32)
    word_counts = scipy.sparse.csr_array(vectorizer.fit_transform(prefixes))
    words = vectorizer.get_feature_names_out().tolist()
    word_ngrams = _hash_terms(words, analyzer="char_wb", ngram_range=CHARACTER_NGRAM_RANGE)
    hashes = np.unique(word_ngrams.indices)
    counts = word_counts @ select_columns(word_ngrams, hashes)
    counts.sort_indices()
    components = counts.data, hashes[counts.indices], counts.indptr
    return scipy.sparse.csr_array(components, shape=(len(texts), HASH_COUNT))


def _hash_terms(texts: list[str], **options: object) -> Matrix:
    from sklearn.feature_extraction.text import HashingVectorizer

    if not texts:
        return scipy.sparse.csr_array((0, HASH_COUNT), dtype=np.float32)
    vectorizer = HashingVectorizer(
        n_features=HASH_COUNT, alternate_sign=False, norm=None, dtype=np.float32, **options
    )
    return scipy.sparse.csr_array(vectorizer.transform(texts))
