"""The winning model: chosen, trained on every domain, saved, and applied to new text."""
