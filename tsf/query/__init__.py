"""Select rows: SQL with tensor expressions, and search."""
