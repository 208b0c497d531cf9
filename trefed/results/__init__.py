"""What each analysis returns."""
