"""The quality report: what each tensor holds, and what is wrong with it."""
