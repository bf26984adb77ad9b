"""What the service keeps: the database and the files beside it."""
