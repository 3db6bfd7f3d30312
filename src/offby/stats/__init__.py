"""From `Aggregates` to values, intervals and tests. It knows no table, setting or sentence."""
