"""Fill rows in parallel."""
