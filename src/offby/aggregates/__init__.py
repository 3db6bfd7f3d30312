"""What the engine is asked for and what it gives back, as plain values."""
