"""The view that shows tars and zips as folders."""
