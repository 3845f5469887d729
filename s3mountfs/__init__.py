"""Mount S3 buckets read-only for machine learning."""
