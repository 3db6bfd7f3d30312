"""Files and frames to Arrow batches, with the models side by side."""
