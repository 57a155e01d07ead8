"""Values and their storage. This is the part of the runtime that the DSL may import."""
