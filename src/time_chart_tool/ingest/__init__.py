"""The only code that knows trace dialects."""
