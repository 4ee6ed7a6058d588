"""The MetaDrive bridge. `server` and what it imports run in .venv-sim; everything else runs beside the product."""
