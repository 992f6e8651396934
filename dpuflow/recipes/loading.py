"""From a MODEL argument to a Model."""

import hashlib
import inspect
import pkgutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from dpuflow.errors import InputError, suggestion
from dpuflow.importers import import_model
from dpuflow.model import Model
from dpuflow.progress import Progress, silent
from dpuflow.recipes.format import Recipe, find_recipe

_TOPOLOGIES = "dpuflow.recipes.topologies"


def load_model(
    model: str | Path | Recipe,
    weights: Path | None = None,
    size: tuple[int, int] | None = None,
    stand_in_weights: bool = False,
    progress: Progress = silent,
) -> Model:
    """`model` is a recipe's name, a recipe file or a model file; `size` is (width, height).

    With `stand_in_weights` nothing is downloaded, and seeded weights replace any that are not at hand.
    """
    recipe = find_recipe(model)
    if weights is not None and not weights.is_file():
        raise InputError(f"{weights}: no such file")
    weights = weights or _recipe_weights(recipe, stand_in_weights, progress)
    progress("Importing", 0, 1)
    if weights and weights.suffix.lower() == ".onnx":
        # An export brings its own topology, and knows its size, head and classes better than the recipe does.
        loaded = import_model(weights, size=size)
        stated = {"head": loaded.head or recipe.head, "classes": loaded.classes or recipe.classes}
        recipe = recipe.model_copy(update=stated)
    else:
        loaded = _topology(recipe, weights, size or recipe.size, stand_in_weights)
    progress("Importing", 1, 1)
    return Model(
        replace(loaded.graph, name=recipe.name or loaded.graph.name),
        recipe.preprocessing or loaded.preprocessing,
        recipe.head or loaded.head,
        recipe.classes or loaded.classes,
    )


def _recipe_weights(recipe: Recipe, optional: bool, progress: Progress) -> Path | None:
    weights = recipe.weights
    if weights.urls and not optional:
        from dpuflow.recipes.downloads import download_weights  # pooch takes long to import

        return download_weights(weights, progress)
    if weights.file and weights.file.is_file():
        with weights.file.open("rb") as file:
            if weights.sha256 and hashlib.file_digest(file, "sha256").hexdigest() != weights.sha256:
                raise InputError(f"{weights.file}: its SHA-256 is not the one in the recipe '{recipe.name}'")
        return weights.file
    if weights.file and not optional:
        raise InputError(f"{weights.file}: no such file; the recipe '{recipe.name}' names it as its weights")
    if not optional and (weights.hint or not recipe.topology.file):
        raise InputError(f"{recipe.name}: pass its trained weights with --weights. {weights.hint}".strip())
    return None


def _topology(recipe: Recipe, weights: Path | None, size: tuple[int, int] | None, stand_in: bool) -> Model:
    topology = recipe.topology
    if topology.file:
        return import_model(topology.file, weights=weights, size=size, stand_in_weights=stand_in)
    if topology.module:
        from dpuflow.importers.pytorch import import_class  # needs the optional torch

        channels = 1 if recipe.preprocessing and recipe.preprocessing.channels == "grey" else 3
        return import_class(*topology.module, topology.arguments, weights, size, recipe.weights.key, channels)
    return _built_in(recipe, weights, size)


def _built_in(recipe: Recipe, weights: Path | None, size: tuple[int, int] | None) -> Model:
    name, arguments = str(recipe.topology.builder), recipe.topology.arguments
    known = [module.name for module in pkgutil.iter_modules(import_module(_TOPOLOGIES).__path__)]
    build = getattr(import_module(f"{_TOPOLOGIES}.{name}"), "build", None) if name in known else None
    if build is None:
        raise InputError(f"{recipe.name}: unknown builder '{name}'. {suggestion(name, set(known) - {name})}")
    try:
        inspect.signature(build).bind(size, weights, **arguments)
    except TypeError as error:
        raise InputError(f"{recipe.name}: the builder '{name}' {error}") from error
    return build(size, weights, **arguments)
