"""What a run leaves behind: its tables, its folder, its history and its exports."""
