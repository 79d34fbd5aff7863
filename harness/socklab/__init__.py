"""A socket performance lab."""
