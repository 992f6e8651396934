"""A small detector of machine parts, and the generated pictures that it was trained on."""
