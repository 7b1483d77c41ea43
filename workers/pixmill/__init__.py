"""Tags, a search vector and a caption for every image in a bucket: the service."""
