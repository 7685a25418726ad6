"""`python -m vitfit`, which is also how `torchrun -m vitfit` starts it."""

from vitfit.cli.app import main

main()
