"""`fit`: epochs of minibatches, with validation, early stopping, a guard against divergence, and checkpoints."""
