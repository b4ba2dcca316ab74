"""A site's model: scorers under one blender, and the answers that it gives."""
