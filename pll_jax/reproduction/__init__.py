"""The tables of both papers: their cells, the store of finished ones, and their layout."""
