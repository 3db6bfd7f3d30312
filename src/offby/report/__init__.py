"""A stored run as a page, as Markdown and in the terminal. Nothing here looks at the input."""
