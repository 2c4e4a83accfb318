"""The benchmark behind `make bench`. Only probe_card.py goes beyond the standard library."""
