"""Migrations of stored data from legacy formats."""
