from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from dgsweep_trainers.direct.settings import TfIdf
from tests.trainers.toys import TARGET, WORDS, toy_job, train


def spelt(texts):
    return [" ".join(f"w{word}" for word in texts[[row]].packed()) for row in range(len(texts))]


@pytest.mark.parametrize(("classes", "ngrams"), [(2, 2), (3, 3)])
def test_it_is_scikit_learns_pipeline(classes, ngrams, monkeypatch):
    monkeypatch.setattr("dgsweep_trainers.direct.tfidf._TOKENS_AT_ONCE", 40)
    job = replace(toy_job("cnn", [TfIdf(ngrams=ngrams)], "abc", classes), vocabulary=WORDS)
    vectoriser = TfidfVectorizer(ngram_range=(1, ngrams), sublinear_tf=True, min_df=2)
    features = vectoriser.fit_transform(spelt(job.train.texts))
    model = LogisticRegression(C=10).fit(features, job.train.labels)
    expected = model.predict_proba(vectoriser.transform(spelt(TARGET.texts)))
    np.testing.assert_allclose(train(job)[0].probabilities["final"], expected, atol=2e-3)


@pytest.mark.parametrize("present", [[0, 2], [1]])
def test_a_class_that_the_sources_lack_is_never_predicted(present):
    job = replace(toy_job("cnn", [TfIdf()], "abc", 3), vocabulary=WORDS)
    [outcome] = train(replace(job, train=job.train[np.isin(job.train.labels, present)]))
    assert np.flatnonzero(outcome.probabilities["final"].sum(axis=0)).tolist() == present


def test_training_texts_without_a_word_are_named_as_the_cause():
    job = replace(toy_job("cnn", [TfIdf()], "ab"), vocabulary=WORDS)
    blank = replace(job.train.texts, values=0 * job.train.texts.values)
    with pytest.raises(ValueError, match="no training text of a, b has a word"):
        train(replace(job, train=replace(job.train, texts=blank)))
