"""Tables, figures and the HTML report, derived from the campaign folder."""
