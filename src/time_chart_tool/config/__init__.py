"""Settings, as plain dataclasses that every interface shares."""
