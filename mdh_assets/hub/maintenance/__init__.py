"""The care of a hub: verify, gc, copy and erase. Every new place that holds rows must join all four."""
