"""Writes a graph in the file formats of other tools."""
