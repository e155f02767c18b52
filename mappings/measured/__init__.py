"""Tables that scripts/measure_releases.py generates from the real releases."""
