"""Vote2Cap-DETR and Vote2Cap-DETR++, and the voxel detector and object captioner.

Axis letters: B scenes, N points, M tokens, Q queries, L decoder layers, G ground-truth boxes,
O captioned objects, S sequences per object, T sequence length, V vocabulary size, W hidden width.
"""
