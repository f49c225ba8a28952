"""The page, and the scouting report."""
