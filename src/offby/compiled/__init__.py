"""Every loop that Numba compiles, behind functions that take and give plain NumPy arrays.

Whatever is compiled into a loop must be defined in this package, since the cache is keyed on the package's source.
"""
