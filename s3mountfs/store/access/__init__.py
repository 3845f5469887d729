"""What boto3 is asked: credentials, endpoints, regions and proxies."""
