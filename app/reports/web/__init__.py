"""What the HTML report and the dashboard draw with. Nothing here knows of HTTP or a database."""
