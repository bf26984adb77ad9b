"""The pages that people read in a browser. What they share with the HTML report is in `reports`."""
