"""The workbooks of `comm`."""
