"""Import and export. `catalog.py` names the formats; each reads into an `Intake`."""
