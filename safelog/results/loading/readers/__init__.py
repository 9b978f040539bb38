"""One reader for each format. Each returns the intact data, and warns about any damage."""
