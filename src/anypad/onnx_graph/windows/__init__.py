"""The padding inside convolutions and pools: read, judged, and put in a form that runs."""
