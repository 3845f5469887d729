"""Files that a manifest names by http(s) URL. Nothing here knows of S3, so no keys can reach one."""
