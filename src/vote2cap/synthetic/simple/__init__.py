"""Generator for simple rooms with cuboid furniture, used by the default run."""
