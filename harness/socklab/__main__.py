"""`python -m socklab`."""

from socklab.cli import main

main()
