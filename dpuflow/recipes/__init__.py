"""Recipes: what a model is made of, where its weights come from, and how it is fed and read."""

from dpuflow.recipes.format import Recipe, find_recipe, parse_size, recipe_names
from dpuflow.recipes.loading import from_torch, load_model

__all__ = ["Recipe", "find_recipe", "from_torch", "load_model", "parse_size", "recipe_names"]
