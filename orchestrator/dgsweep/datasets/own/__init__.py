"""Users' own files: found, read as they were saved, and turned into a corpus."""
