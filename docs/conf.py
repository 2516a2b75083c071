"""Builds the manual as a site: `./run.sh docs`."""

import aptevs_flwr

project, release = "aptevs-flwr", aptevs_flwr.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme, html_show_copyright, default_role = "furo", False, "code"
myst_heading_anchors = 3
autodoc_member_order, autodoc_inherit_docstrings = "bysource", False
python_use_unqualified_type_names, python_maximum_signature_line_length = True, 88


def api():
    lines = []
    for name in aptevs_flwr.__all__:
        is_class = isinstance(getattr(aptevs_flwr, name), type)
        lines.append(f".. auto{'class' if is_class else 'function'}:: aptevs_flwr.{name}")
        if is_class:
            lines.append("   :members:")
        if name in ("Scheduler", "Timing"):
            lines.append("   :inherited-members:")
        lines.append("")
    return "\n".join(["```{eval-rst}", *lines, "```"])


def complete(app, page, source):
    """A forge draws Mermaid by itself, and the site would need a script from elsewhere."""
    source[0] = source[0].replace("```mermaid", "```text")
    if page == "api":
        source[0] += "\n" + api()


def setup(app):
    app.connect("source-read", complete)
