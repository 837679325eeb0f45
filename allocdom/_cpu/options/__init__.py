"""For each family of routines, the options that its declaration hands to its kernels."""
