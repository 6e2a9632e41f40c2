"""Tables in, documents out."""
