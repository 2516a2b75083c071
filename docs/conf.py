"""Builds the manual as a site: `./run.sh docs`."""

import aptevs_flwr

project = "aptevs-flwr"
release = aptevs_flwr.__version__
extensions = ["myst_parser"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3


def without_mermaid(app, page, source):
    """A forge draws Mermaid by itself, and the site would need a script from elsewhere."""
    source[0] = source[0].replace("```mermaid", "```text")


def setup(app):
    app.connect("source-read", without_mermaid)
