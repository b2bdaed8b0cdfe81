"""Tables, plots, film strips and the HTML pages."""
