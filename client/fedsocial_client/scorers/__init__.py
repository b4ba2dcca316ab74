"""The parts of a site's model. Each scores a user and an item by itself, and the blender weighs them.

Loading a scorer and scoring with it must not import PyTorch, which takes longer than most commands do.
"""
