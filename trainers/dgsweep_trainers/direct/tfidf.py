"""Logistic regression on n-grams: the simple baseline that a neural model must beat."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch import Tensor

from dgsweep_trainers.direct import settings
from dgsweep_trainers.estimator import Estimator
from dgsweep_trainers.examples import PAD, Texts
from dgsweep_trainers.job import Job

_TOKENS_AT_ONCE = 4_000_000
_MAX_ITERATIONS = 500
# Logistic regression holds a dozen copies of its weights.
_MAX_WEIGHTS = 20_000_000


class TfIdf(Estimator):
    """scikit-learn's TfidfVectorizer(sublinear_tf=True, min_df=2), on word ids.

    An n-gram is one integer, whose digits in the base of the vocabulary's size are its words.
    """

    method: settings.TfIdf
    grams: Tensor
    idf: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.vocabulary ** (ngrams := self.method.ngrams) >= 2**63:
            raise ValueError(f"{job.vocabulary:,} words are too many for `ngrams: {ngrams}`")
        for name in ("grams", "idf", "weight", "bias"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self) -> None:
        train, classes = self.job.train, self.job.classes
        self._choose_grams(train.texts)
        if not len(self.grams):
            raise ValueError(
                f"no training text of {', '.join(self.job.domains)} has a word, and punctuation is"
                " not read; check that the text column is the right one"
            )
        present = np.unique(train.labels)
        weight, bias = np.zeros((len(self.grams), classes)), np.full(classes, -np.inf)
        bias[present] = 0
        if len(present) > 1:
            balance = "balanced" if self.job.settings.class_weights else None
            model = LogisticRegression(
                C=self.method.c, class_weight=balance, max_iter=_MAX_ITERATIONS
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(sparse.vstack(list(self._features(train.texts))), train.labels)
            # Two classes share one logit, which is the second's.
            fitted = present[-len(model.coef_) :]
            weight[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
            self.diagnostics["iterations"] = int(model.n_iter_[0])
        self.weight, self.bias = (torch.from_numpy(part).float() for part in (weight, bias))

    def probabilities(self, texts: Texts) -> np.ndarray:
        weight, bias = self.weight.cpu().numpy(), self.bias.cpu().numpy()
        logits = np.concatenate([part @ weight + bias for part in self._features(texts)])
        return special.softmax(logits, axis=1)

    def _choose_grams(self, texts: Texts) -> None:
        grams, counts = np.zeros((2, 0), np.int64)
        for found, matrix in self._counts(texts):
            grams, places = np.unique(np.concatenate([grams, found]), return_inverse=True)
            in_block = np.bincount(matrix.indices, minlength=len(found))
            counts = np.bincount(places, np.concatenate([counts, in_block]))
        most = min(self.method.features, _MAX_WEIGHTS // self.job.classes)
        commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
        kept = commonest[counts[commonest] >= min(2, counts.max(initial=0))]
        self.grams = torch.from_numpy(grams[kept])
        self.idf = torch.from_numpy(np.log((1 + len(texts)) / (1 + counts[kept])) + 1).float()

    def _features(self, texts: Texts) -> Iterator[sparse.csr_array]:
        grams, idf = self.grams.cpu().numpy(), self.idf.cpu().numpy()
        for found, matrix in self._counts(texts):
            known = np.flatnonzero(np.isin(found, grams, assume_unique=True))
            matrix = matrix[:, known]
            columns = np.searchsorted(grams, found[known]).astype(np.int32)[matrix.indices]
            values = (1 + np.log(matrix.data)) * idf[columns]
            layout = (values, columns, matrix.indptr.astype(np.int32))
            yield normalize(sparse.csr_array(layout, (matrix.shape[0], len(grams))), copy=False)

    def _counts(self, texts: Texts) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
        """Yields, for each block of texts, its distinct n-grams and their counts in each text."""
        cuts = np.flatnonzero(np.diff(np.cumsum(texts.lengths) // _TOKENS_AT_ONCE)) + 1
        for rows in np.split(np.arange(len(texts)), cuts):
            words = texts[rows].packed().astype(np.int64)
            owners = np.repeat(np.arange(len(rows)), texts.lengths[rows])
            keys, is_whole = words, words != PAD
            found = [(keys[is_whole], owners[is_whole])]
            for extra in range(1, self.method.ngrams):
                keys = keys[:-1] * self.job.vocabulary + words[extra:]
                in_one_text = owners[:-extra] == owners[extra:]
                is_whole = is_whole[:-1] & (words[extra:] != PAD) & in_one_text
                found.append((keys[is_whole], owners[extra:][is_whole]))
            all_keys, all_owners = map(np.concatenate, zip(*found, strict=True))
            distinct, columns = np.unique(all_keys, return_inverse=True)
            ones = (np.ones(len(columns), np.float32), (all_owners, columns))
            yield distinct, sparse.csr_array(ones, (len(rows), len(distinct)))
