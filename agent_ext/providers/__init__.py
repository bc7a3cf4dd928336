"""Model services. `catalog.Catalog` turns a model's name into something that replies."""
