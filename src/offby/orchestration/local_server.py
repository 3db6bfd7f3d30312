"""Prefect's command line, as a program that ends when its standard input does: when its parent is gone, even killed."""

import os
import runpy
import signal
import threading


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    runpy.run_module("prefect", run_name="__main__")
