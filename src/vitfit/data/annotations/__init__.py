"""Boxes, polygons and masks, read as labelling tools write them."""
