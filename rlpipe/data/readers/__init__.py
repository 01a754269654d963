"""From files in any format to one table."""
