"""The output checker's console: web pages over the desk, with no script."""
