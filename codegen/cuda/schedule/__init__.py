"""How each loop nest runs on a GPU: thread mappings, tiles, layouts, and which nests share a kernel."""
