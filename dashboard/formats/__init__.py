"""How the admin writes times. Django looks for them here by language."""
