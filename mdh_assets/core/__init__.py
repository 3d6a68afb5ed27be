"""What every other package may use: errors, frozen records, refs, secrets, and the fingerprints of users' code."""
