"""Which training method holds up on a text domain it has never seen, and how sure can you be?"""
