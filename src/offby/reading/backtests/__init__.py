"""The columns that a backtest implies: the horizon, and each series' scale from its training data."""
