"""From a site's table to the rows and design matrix of one analysis."""
