"""The two papers' tables and claims. Only sweeps on the papers' own data come here."""
