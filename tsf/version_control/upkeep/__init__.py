"""Work on a dataset as a whole: compaction, clean-up, erasure, checks and copies."""
