"""`python -m trefed`."""

from trefed.cli import main

main()
