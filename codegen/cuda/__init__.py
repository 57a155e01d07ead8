"""The GPU's half of the pipeline: from fused nests to kernels, and from their text to PTX or to the emulator."""
