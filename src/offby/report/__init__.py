def pages(run, w):
    return {}
