"""`python -m cuptiprof`, which is also how torchrun starts it."""

from cuptiprof.cli.main import main

main()
