"""The shapes that a function takes, and the programs that cover them, just in time and ahead of time."""
