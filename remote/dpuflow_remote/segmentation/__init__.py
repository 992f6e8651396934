"""Masks: a class for every pixel, and Mask R-CNN's steps between its networks."""
