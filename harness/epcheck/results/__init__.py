"""results.json: storing, merging and comparing runs, and deciding their exit status."""
