"""The pages' templates, style sheet and script."""
