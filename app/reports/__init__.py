"""One report, and the forms that show it."""
