"""Getting images in: uploads, watched folders, scans and retries."""
