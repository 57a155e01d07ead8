"""Blocking: runs a chain of nests block by block, so that what passes between them needs only one block's memory."""
