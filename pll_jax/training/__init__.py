"""The method protocol, the one training loop, data parallelism and checkpoints."""
