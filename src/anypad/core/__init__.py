"""Define what a pad means. Nothing here imports a framework."""
