"""Collections of labelled patches, from folders or from a torch Dataset."""
