"""From a plan to bindings, and from bindings to journalled writes."""
