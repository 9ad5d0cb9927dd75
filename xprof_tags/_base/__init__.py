"""What every other layer may use. Nothing here imports from the rest of the package."""
