"""What is known of each value in a graph: its type, its shape and, if small, its content."""
