"""Networks over word vectors, of which several can train as one stack."""
