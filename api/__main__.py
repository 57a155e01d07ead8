"""`python -m forno`."""

from .cli import main

main()
