"""The measuring program for Python. Each job is a module, with a line in __main__.py."""
