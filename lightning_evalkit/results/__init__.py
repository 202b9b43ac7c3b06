"""A Result and what it can show. Nothing here communicates."""
