"""The settings of a build, and the file that holds them."""
