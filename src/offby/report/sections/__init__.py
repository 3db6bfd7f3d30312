"""The charts and tables of the page's sections."""
