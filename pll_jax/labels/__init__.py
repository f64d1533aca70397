"""What the labels say: models of votes and of noisy sets, and calibration. No JAX, no files."""
