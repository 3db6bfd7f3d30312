"""Sums to tables: scores, intervals, comparisons, bias, costs, findings, gates and the verdict."""
