"""The egress rules: from a site's rows and a client's declaration to checks."""
