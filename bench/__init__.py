"""Measures Shardwise beside MPI and memcpy, and says which speed targets hold."""
