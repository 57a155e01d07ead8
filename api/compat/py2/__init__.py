"""`forno run --py2`: Python 2 scripts and their local imports, translated in memory."""
