"""Made-up sites on which a study runs, from nothing but the study and what was released."""
