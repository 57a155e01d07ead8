"""`forno run --py2`: the user's own Python 2 code, translated in memory however it is found or loaded."""
