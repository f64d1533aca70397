"""Cells, their one store, and the papers' tables as lists of cells. They draw nothing."""
