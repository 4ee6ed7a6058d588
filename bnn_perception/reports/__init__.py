"""The HTML reports, with their tables and plots."""
