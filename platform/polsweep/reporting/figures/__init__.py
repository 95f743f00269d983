"""The report's figures. Each function yields those that its campaign has the data for."""
