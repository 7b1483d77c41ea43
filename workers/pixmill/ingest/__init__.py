"""Getting images in: uploads, scans and retries."""
