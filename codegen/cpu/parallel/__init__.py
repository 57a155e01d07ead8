"""How threads share the loop nests: stages, blocks of rows and split reductions."""
