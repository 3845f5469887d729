"""Uploads files and folders, tells which of them are whole, and finds the newest."""
