"""Tables whose cells are text, as people save them: CSV files and worksheets."""
