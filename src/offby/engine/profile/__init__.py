"""Looks at a few columns before the main pass, to settle what the settings leave open."""
