"""Read, judge and rewrite the padding inside convolutions and pools."""
