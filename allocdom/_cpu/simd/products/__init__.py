"""Matrix products. The tiled table includes all of these but `square`, which is a module of its own."""
