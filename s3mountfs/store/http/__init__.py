"""Single attempts at HEAD, LIST and GET over libcurl. Workers import this, so boto3 stays out."""
