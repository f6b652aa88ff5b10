"""Takes the steps of a plan: the only code that reads patient data for a study."""
