"""The pretrained models that tests use if they are cached. Running this file fetches them."""

REAL_MODELS = (
    "google/bert_uncased_L-2_H-128_A-2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
)

if __name__ == "__main__":
    from dgsweep.datasets.models import Model

    for name in REAL_MODELS:
        print(Model(name, revision=None, trust_remote_code=False).identity)
