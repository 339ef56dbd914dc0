# Build rules. This file makes the folder a package, so that they can be loaded.
