"""Names the files of the planner's scans, for engines that ask for each by its name."""
