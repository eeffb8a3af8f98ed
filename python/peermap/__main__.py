"""`python -m peermap` is the `peermap` command."""

from peermap._programs import run_cli

run_cli()
