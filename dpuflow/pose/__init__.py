"""6D pose: meshes, rendered data sets, the BOP format and its errors. It needs the `pose` extra."""
