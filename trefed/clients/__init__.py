"""The TRE's half of each analysis: from local rows to named sums."""
