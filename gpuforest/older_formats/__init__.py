"""All that is known of earlier formats of the model file. Only `gpuforest.load` imports this.

Each module registers its steps in `archive.UPGRADES`, which bring a saved state up to date as it is
read. docs/model-format.md describes the formats.
"""
