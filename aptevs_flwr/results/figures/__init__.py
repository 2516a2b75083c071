"""Figures, drawn without pyplot, so that a notebook's own figures and backend stay as they are."""
