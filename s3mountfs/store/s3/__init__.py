"""S3, and the stores that speak its protocol. Workers import `client` and what it needs, and never boto3."""
