"""The Prefect flow over the pipeline's stages, and serving and triggering it."""

import os

# Prefect reads these when it is imported, and the servers that offby starts inherit them.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
