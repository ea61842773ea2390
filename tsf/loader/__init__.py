"""Streams rows as batches: plan, fetch, decode, collate, device."""
