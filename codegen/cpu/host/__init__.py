"""The host code around a program's kernels: it tests shape guards, lays out memory and runs the stages."""
