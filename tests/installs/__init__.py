"""The built wheel in the environments that `make test-installs` makes."""
