"""Run folders, statistics, figures and reports."""
