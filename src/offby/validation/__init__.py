"""Checks every row, and accounts for each as scored or excluded."""
