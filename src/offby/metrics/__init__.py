"""What each metric and the cost mean. Nothing here reads or writes."""
