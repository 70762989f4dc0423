"""Multiview features: RGB-D frame readers, ENet, and projection of image features onto points."""
