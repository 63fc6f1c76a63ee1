"""Path-in, path-out stages, shared by the command line, the Python API and the workflow."""
