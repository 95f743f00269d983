"""What a campaign folder holds: the manifest, the run folders and their results."""
