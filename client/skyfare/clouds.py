"""The clouds that Skyfare runs on, by the name that tasks use, in the order that they are shown."""

CLOUD_NAMES = {"aws": "AWS", "gcp": "GCP", "azure": "Azure", "lambda": "Lambda"}
