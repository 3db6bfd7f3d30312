"""Batches to summaries that merge: sums per slice, distributions and the largest rows."""
