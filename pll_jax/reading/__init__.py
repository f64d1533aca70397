"""Users' own files: works out which part of a file is what. Nothing here imports JAX."""
