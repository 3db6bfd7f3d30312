"""What every analysis builds on: the resolved settings, the passes over the rows, and the evidence they give."""
