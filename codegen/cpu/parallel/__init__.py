"""How loop nests are divided among threads: stages, blocks of rows and split reductions."""
