"""What each code and operand means, as tables. A new record is one row."""
