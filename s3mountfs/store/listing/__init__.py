"""The replies to LIST: parsing a page, and how far its order and storage classes can be believed."""
